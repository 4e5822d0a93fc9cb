"""Environments that come with reactune. They are plug-ins: found by entry point, and imported by nothing else."""
