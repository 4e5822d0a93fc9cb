"""Arms on held-out tasks and conversations, and the figures that they give."""
