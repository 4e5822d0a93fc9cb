"""The student's OpenAI-compatible routes."""
