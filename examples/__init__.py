"""Example jobs. `minimr example NAME DIR` copies one to a directory."""
