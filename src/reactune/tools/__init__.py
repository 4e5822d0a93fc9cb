"""What an agent can call: Python functions, LangChain tools and MCP servers."""
