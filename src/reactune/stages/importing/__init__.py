"""Adding logged conversations to a run."""
