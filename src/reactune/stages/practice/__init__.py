"""Learning from the student's own attempts."""
