"""Playing episodes: the loop, and the one driver of many."""
