"""Runs a job on local files: on an embedded cluster, inline, on Spark, or as a check."""
