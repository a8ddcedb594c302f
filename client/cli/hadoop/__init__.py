"""Hadoop's command lines: the file shell, Streaming, and their option syntax."""
