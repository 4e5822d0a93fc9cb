"""Copies of the kept episodes, with other values."""
