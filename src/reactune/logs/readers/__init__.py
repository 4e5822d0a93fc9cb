"""Rows from JSON, CSV and spreadsheets, each with its line."""
