"""From the logs and task files that users have to conversations and tasks.

A log goes through `files`, `rows` (which format is this?), `chats`, `turns` and `conversation`, and then `stitching`.
"""
