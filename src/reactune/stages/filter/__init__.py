"""Choosing what to learn from."""
