"""Converts a job.yaml or a dict to a validated spec, its code, its inputs and its side files."""
