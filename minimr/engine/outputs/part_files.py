"""Compresses and writes the bytes of an output part, and counts the bytes written."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import bz2, zstd
from typing import Any

from minimr.engine.context import AttemptContext
from minimr.job.counters import BYTES_WRITTEN
from minimr.job.spec import JobSpec

type WriteFunction = Callable[[Any], object]

_COMPRESSORS: dict[str, Callable[[], Any]] = {
    # Level 4 compresses almost as well as the default, in half the time.
    "gzip": lambda: zlib.compressobj(4, wbits=31),
    "bzip2": bz2.BZ2Compressor,
    "zstd": lambda: zstd.ZstdCompressor(level=1),
}


def write_part(context: AttemptContext, chunks: Iterable[Any], write: WriteFunction) -> None:
    context.counters.add(BYTES_WRITTEN, 0)
    for data in compress_chunks(chunks, context.spec):
        context.counters.add(BYTES_WRITTEN, len(data))
        context.progress.activity_count += 1
        write(data)


def compress_chunks(chunks: Iterable[Any], step: JobSpec) -> Iterator[Any]:
    """Compress `chunks` with `step.compress`, except for Parquet, which compresses its pages."""
    if not step.compress or step.output_format == "parquet":
        yield from chunks
        return
    compressor = _COMPRESSORS[str(step.compress)]()
    is_omitted = step.skip_empty_parts
    for data in filter(None, chunks):
        is_omitted = False
        yield compressor.compress(data)
    if not is_omitted:
        yield compressor.flush()
