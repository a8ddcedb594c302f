"""Job tracking: stages, scheduling, attempts and their results."""
