"""All of the master's I/O: gRPC services, the database and its snapshots."""
