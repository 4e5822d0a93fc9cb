"""The student and its training data, in forms that other programs take."""
