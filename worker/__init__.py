"""The worker daemon: stores block replicas, runs attempts and serves map outputs, on one port."""
