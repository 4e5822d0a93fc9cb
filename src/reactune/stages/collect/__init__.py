"""Gathering episodes, and choosing those worth learning from."""
