"""The store of recorded traffic, which every server and command of a run shares: SQLite, or PostgreSQL by URL."""
