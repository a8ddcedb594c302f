"""Limits on a submitted job, which the client and the master both enforce."""

from minimr.util.units import MIB

MAX_INPUT_FILES = 200_000
MAX_SIDE_FILES = 5000
MAX_SOURCE_BYTES = MIB  # The code that the master retains for each job in its history.
# A job's plan is one SQLite value, which is limited to 10**9 bytes. This leaves room for splits.
MAX_SUBMIT_BYTES = 768 * MIB
