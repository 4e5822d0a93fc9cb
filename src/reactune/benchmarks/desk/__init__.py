"""A seeded travel desk that needs no download."""
