"""The Python API: `Cluster`, `Job`, `Admin` and the status objects that they return."""
