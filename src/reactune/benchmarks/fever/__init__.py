"""FEVER: claims to check against Wikipedia."""
