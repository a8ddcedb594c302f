"""Hadoop Streaming support: external commands and the `aggregate` reducer."""
