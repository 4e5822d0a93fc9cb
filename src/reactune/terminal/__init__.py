"""What reactune shows in a terminal or a notebook."""
