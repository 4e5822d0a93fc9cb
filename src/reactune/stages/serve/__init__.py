"""The agent at work: in a terminal, behind an HTTP API, and on a web page."""
