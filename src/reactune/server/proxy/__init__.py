"""Standing between an app and its provider."""
