"""Utilities that are independent of MapReduce: units, files, processes and platform support."""
