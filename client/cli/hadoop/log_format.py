"""Hadoop's log format, from which tools such as mrjob parse a job's progress and counters."""

import datetime

import click

from minimr.client.cli.common import add_message_filter


def enable_log_format() -> None:
    """Print the current command's messages as log records, without progress bars."""
    click.get_current_context().meta["uses_log_format"] = True
    add_message_filter(_format_record)


def _format_record(message: str) -> str:
    timestamp = datetime.datetime.now().isoformat(" ", "milliseconds").replace(".", ",")
    level = "ERROR" if message.startswith(("minimr: ", "Streaming Command Failed")) else "INFO"
    return f"{timestamp} {level} mapreduce.Job: {message}"
