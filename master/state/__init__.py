"""The master as a pure state machine, without I/O. Start at state_machine.py."""
