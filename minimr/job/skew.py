"""Detects a stage in which one reduce receives far more records than the others."""

from collections.abc import Sequence

from minimr.stubs.jobs_pb2 import AttemptResult

from .counters import REDUCE_INPUT, Counters

MIN_SKEWED_RECORDS = 20_000  # A smaller partition takes no noticeable time.
_SKEW_FACTOR = 4  # Against the mean of the other partitions.
_DOMINANT_KEY_SHARE = 0.2


def describe_skew(reduce_results: Sequence[AttemptResult], stage_label: str) -> str | None:
    """Return a warning if the partitions of one stage are skewed."""
    sizes = [Counters().add_messages(r.counters).get(REDUCE_INPUT, 0) for r in reduce_results]
    if len(sizes) < 2 or (largest := max(sizes)) < MIN_SKEWED_RECORDS:
        return None
    other_mean = (sum(sizes) - largest) / (len(sizes) - 1)
    if largest < _SKEW_FACTOR * other_mean:
        return None
    index = sizes.index(largest)
    key = reduce_results[index].frequent_key
    cause = (
        f"About {key.share:.0%} of them have the key {key.text}. Add a combiner, or spread that "
        "key over several keys."
        if key.share >= _DOMINANT_KEY_SHARE
        else "No single key is the cause, so check the partitioner."
    )
    stage = f" ({stage_label})" if stage_label else ""
    return (
        f"Reduce {index}{stage} received {largest:,} records, and the others {other_mean:,.0f} on "
        f"average. {cause}"
    )
