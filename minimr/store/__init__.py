"""Store paths and the block reader and writer, shared by the client and by tasks."""

from minimr.errors import InvalidArgumentError
from minimr.util.units import MIB

CHUNK_BYTES = MIB  # Each chunk of a block has its own checksum.
LEASE_SECONDS = 60.0  # An upload's lease expires unless it is renewed within this time.
MAX_BLOCKS_PER_FILE = 200_000  # A file is committed in one message.
MAX_BATCH_LENGTH = 256  # The number of files or blocks in one call.
SMALL_FILE_BYTES = 2 * CHUNK_BYTES  # Files up to this size are transferred together.
DEFAULT_BALANCE_BANDWIDTH = "20MiB"  # Per second: a sixth of one gigabit link.
DEFAULT_BALANCE_THRESHOLD = 5.0  # In percent of the mean bytes per worker.


def check_block_count(block_count: int) -> None:
    if block_count > MAX_BLOCKS_PER_FILE:
        raise InvalidArgumentError(
            f"A file is limited to {MAX_BLOCKS_PER_FILE:,} blocks, but has {block_count:,}. "
            "Increase `block_size` in cluster.yaml."
        )
