"""The `minimr` command: main.py dispatches to a module for each subcommand."""
