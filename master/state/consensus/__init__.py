"""Replicates the state machine's batches, and chooses the leader. Nothing here does I/O.

A driver calls `poll`, sends each request that it returns, and passes the outcome to
`handle_response`. Every master is also one of its own followers, so its disk is just another peer.
"""
