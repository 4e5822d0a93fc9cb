"""A support agent on the OpenAI SDK, its scripted provider, and the customers who talk to it."""
