"""Streams a consistent copy of a database that is in use."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path

from minimr.util.units import MIB

from .database import FILE_NAME, copy_database, make_snapshot_directory


async def iterate_copy(file: Path) -> AsyncIterator[bytes]:
    """The copy has its own thread and connection, so that commits continue meanwhile."""
    with make_snapshot_directory(file.parent) as directory:
        await asyncio.to_thread(copy_database, file, copy := Path(directory, FILE_NAME))
        with copy.open("rb") as content:
            while data := await asyncio.to_thread(content.read, MIB):
                yield data
