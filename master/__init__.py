"""The master: a pure state machine (state/), its I/O layer (server/) and a simulator."""
