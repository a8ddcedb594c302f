"""Runs a job on Spark, which schedules and shuffles. The tasks use minimr's engine."""
