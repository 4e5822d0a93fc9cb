"""Gathering the teacher's and the guide's episodes."""
