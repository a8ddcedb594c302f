"""Runs Hadoop jars: a thin Java adapter, and the Python services that it calls."""
