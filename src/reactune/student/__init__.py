"""A student: how it is set up, what it learns from, and what is saved with it."""
