"""Readers for each input format. formats.py selects one."""
