"""One module for each layout of a logged chat."""
