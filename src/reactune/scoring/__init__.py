"""Whether an answer or a call is right, and whether the conversation supports it."""
