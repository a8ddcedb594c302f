"""The store's metadata: the namespace, leases, replica locations and replication."""
