"""The sandbox of a personal account's tasks: Landlock, and seccomp for what Landlock omits.

Only `launcher`, `readable_paths`, `support` and `variables` can be imported on every system.
"""
