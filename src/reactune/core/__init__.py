"""The records that every part shares, and the plain functions on them."""
