import numpy as np

CHUNK_SIZE = 1 << 16


def compute_halton_coordinates(indexes, base):
    """Mirror the digits of each index at the radix point. The results cover 0 to 1 evenly."""
    coordinates, weight = np.zeros(len(indexes)), 1.0
    while indexes.any():
        indexes, digits = np.divmod(indexes, base)
        weight /= base
        coordinates += digits * weight
    return coordinates


def count_points(batch_index, ctx):
    sample_count = ctx.params["samples"]
    first_index = batch_index * sample_count + 1
    for offset in range(0, sample_count, CHUNK_SIZE):
        indexes = first_index + np.arange(offset, min(offset + CHUNK_SIZE, sample_count))
        x, y = (compute_halton_coordinates(indexes, base) - 0.5 for base in (2, 3))
        yield "pi", (int(np.sum(x * x + y * y <= 0.25)), len(indexes))


def estimate_pi(key, counts):
    inside_count, total_count = map(sum, zip(*counts, strict=True))
    yield key, 4 * inside_count / total_count
