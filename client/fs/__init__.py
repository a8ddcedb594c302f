"""One file system interface, its local, store and fsspec implementations, and copying."""
