"""Deciding who takes each step, and choosing the threshold for that."""
