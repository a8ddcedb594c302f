"""Runs one map or reduce attempt on byte streams, independently of gRPC and the store.

The entry points are `map_task.run_map` and `reduce_task.run_reduce`. Each is a pipeline of
generators over batches of pairs. Only the job's functions run per record; the rest of the engine
operates on Arrow columns.
"""
