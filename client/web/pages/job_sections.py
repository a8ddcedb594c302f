"""Arranges a job's stages, partitions and shuffle for the macros in job_sections.html."""

import itertools
import math
from typing import Any

from flask import request

from minimr.client.api.report import JobReport
from minimr.client.api.stages import StageStatus, StepStatus, select_main_counters
from minimr.job.shuffle import OTHER_WORKERS, ShuffleMatrix
from minimr.job.spec import JobSpec

_STAGES_PER_PAGE = 100
_PARTITION_BARS = 24
_MAX_SHUFFLE_WORKERS = 40
_MAX_LABELLED_COLUMNS = 8  # With more columns, a cell has only a colour and a tooltip.
_SHADE_COUNT = 5  # See jobs.css.


def build_stage_table(
    steps: list[StepStatus], stages: list[StageStatus], spec: JobSpec
) -> dict[str, Any] | None:
    """Return one page of `stages`. By default it has the selected stage, or else the latest."""
    if len(stages) < 2:
        return None
    page_count = math.ceil(len(stages) / _STAGES_PER_PAGE)
    index = request.args.get("stage", len(stages) - 1, type=int)
    page = request.args.get("stage_page", index // _STAGES_PER_PAGE + 1, type=int)
    page = min(max(page, 1), page_count)
    return {
        "steps": steps,
        "stages": stages[(page - 1) * _STAGES_PER_PAGE : page * _STAGES_PER_PAGE],
        "counters": select_main_counters(stages, spec),
        "page": page,
        "page_count": page_count,
    }


def build_partition_chart(report: JobReport) -> dict[str, Any] | None:
    """Return the shuffle bytes per reduce task of the latest stage, limited to the largest."""
    stage_label, sizes = report.get_partition_sizes()
    if len(sizes) < 2 or not sizes.total():
        return None
    largest = max(sizes.values())
    return {
        "stage_label": stage_label,
        "bars": sorted(sizes.most_common(_PARTITION_BARS)),
        "count": len(sizes),
        "largest": largest,
        "skew": largest * len(sizes) / sizes.total(),
    }


def build_shuffle_table(matrix: ShuffleMatrix) -> dict[str, Any] | None:
    if not matrix.byte_counts.total():
        return None
    local_bytes, matrix = matrix.local_bytes, matrix.limit_workers(_MAX_SHUFFLE_WORKERS)
    sent, received = matrix.sum_by_sender(), matrix.sum_by_receiver()
    senders, receivers = (
        sorted(names, key=lambda name: (name == OTHER_WORKERS, len(name), name))
        for names in (sent, received)
    )
    largest = max(matrix.byte_counts.values())
    return {
        "senders": {name: sent[name] for name in senders},
        "receivers": {name: received[name] for name in receivers},
        "byte_counts": matrix.byte_counts,
        "shades": {
            names: math.ceil(_SHADE_COUNT * matrix.byte_counts[names] / largest)
            for names in itertools.product(senders, receivers)
        },
        "is_dense": len(receivers) > _MAX_LABELLED_COLUMNS,
        "largest": largest,
        "total": sent.total(),
        "local_bytes": local_bytes,
    }
