"""The stages of the pipeline. None imports another: they meet in the run folder."""
