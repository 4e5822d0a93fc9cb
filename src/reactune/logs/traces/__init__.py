"""What frameworks and tracing tools write. Each format is a module with `NAME`, `fits(row)` and `read(row)`."""

from reactune.logs.traces import atif, inspect_ai, langfuse, langsmith, openai_agents, otel, smolagents, tau2

FORMATS = (atif, inspect_ai, langfuse, langsmith, openai_agents, otel, smolagents, tau2)
