"""The agent behind HTTP: its own API, a proxy to the app's provider, and a web page."""
