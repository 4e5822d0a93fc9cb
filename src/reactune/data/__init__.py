"""Tasks, episodes and the files that hold them."""
