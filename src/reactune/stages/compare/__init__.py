"""Running each arm on the held-out tasks, and reporting how they differ."""
