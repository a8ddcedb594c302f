"""Orders terms and positions.

The low bits of a term count elections and restarts. The high bits are its generation, which only
`--recover` and `--restore` raise. So a replaced master never catches up by restarting.
"""

from minimr.stubs.metadata_pb2 import Position

_GENERATION_SHIFT = 28


def get_sort_key(position: Position) -> tuple[int, int]:
    return position.term, position.sequence


def get_generation(term: int) -> int:
    return term >> _GENERATION_SHIFT


def start_generation(highest_term: int, wall_ms: int) -> int:
    """Return the first term of a generation after `highest_term`.

    The time, in seconds, also puts it after a generation that the caller has not heard of.
    """
    return max(get_generation(highest_term) + 1, wall_ms // 1000) << _GENERATION_SHIFT
