"""The runtime of Python and Streaming tasks."""
