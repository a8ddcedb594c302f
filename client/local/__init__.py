"""Starts the daemons on this machine, injects faults into them, and diagnoses them."""
