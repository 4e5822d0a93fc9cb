"""From the logs and task files that users have to conversations and tasks."""
