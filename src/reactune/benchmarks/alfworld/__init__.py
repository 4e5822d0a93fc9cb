"""ALFWorld: household chores as text games."""
