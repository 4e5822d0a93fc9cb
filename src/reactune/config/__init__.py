"""The typed settings of a run."""
