"""Runs blocking iterators off the event loop."""

import asyncio
from collections.abc import AsyncIterator, Iterator


async def iterate_in_thread[T](items: Iterator[T]) -> AsyncIterator[T]:
    """Iterate in a thread, so that a slow disk delays no heartbeat."""
    while (item := await asyncio.to_thread(next, items, None)) is not None:
        yield item
