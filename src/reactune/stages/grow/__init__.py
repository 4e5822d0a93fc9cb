"""Growing a small log: copies of the kept episodes, with other values."""
