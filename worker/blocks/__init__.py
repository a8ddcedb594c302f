"""The replicas on this worker's disk: file format, storage, scanning and block commands."""
