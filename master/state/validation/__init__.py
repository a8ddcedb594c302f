"""Validates every request and worker message before it reaches the state machine.

These checks are stateless. Checks that depend on the master's state, such as whether a lease is
open, belong to the operation, which runs them before it changes anything.
"""

from . import admin, store  # noqa: F401  # Importing a module registers its validators.
from .fields import validate_message
from .jobs import get_input_length, validate_split_offsets
from .workers import validate_completion

__all__ = ["get_input_length", "validate_completion", "validate_message", "validate_split_offsets"]
