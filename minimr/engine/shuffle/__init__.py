"""The operations between map and reduce: partitioning, aggregation and sorting."""
