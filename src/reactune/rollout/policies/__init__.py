"""Who picks the next step."""
