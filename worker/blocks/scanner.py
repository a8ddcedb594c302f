"""Reads every block in the background, to find corruption while valid replicas remain."""

import asyncio
import contextlib
import random
import time

from minimr.errors import MinimrError
from minimr.util.units import KIB, MIB

from .block_store import BlockStore

_SCAN_BYTES_PER_SECOND = 32 * MIB
_SEEK_COST_BYTES = 256 * KIB  # A seek takes about as long as reading this many bytes.
# After a pass, the scanner sleeps for this multiple of the pass's duration. A few megabytes are
# thus verified every few seconds, 1 GiB every ten minutes, and 100 GiB about daily.
_SLEEP_FACTOR = 20
_MIN_SLEEP_SECONDS = 3.0


async def run_block_scanner(blocks: BlockStore) -> None:
    """Verify the checksums of all replicas repeatedly, at a limited rate, until cancelled."""
    sleep_seconds = _MIN_SLEEP_SECONDS
    while True:
        await asyncio.sleep(sleep_seconds)
        start_time = time.monotonic()
        block_ids = await asyncio.to_thread(blocks.list_block_ids)
        random.shuffle(block_ids)  # Covers all blocks even if restarts interrupt every pass.
        for block_id in block_ids:
            with contextlib.suppress(MinimrError):  # `read_block` has reported the error.
                chunks = blocks.read_block(block_id)
                while chunk := await asyncio.to_thread(next, chunks, None):
                    cost_bytes = max(len(chunk.data), _SEEK_COST_BYTES)
                    await asyncio.sleep(cost_bytes / _SCAN_BYTES_PER_SECOND)
        sleep_seconds = max(_MIN_SLEEP_SECONDS, (time.monotonic() - start_time) * _SLEEP_FACTOR)
