"""The run folder, and the cache."""
