"""Loads and calls the job's functions, and isolates attempts from each other."""
