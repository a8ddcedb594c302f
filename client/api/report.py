"""`JobReport`, from which a page shows many views of a job with one request for its attempts."""

import time
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Self

from minimr.job import timeline
from minimr.job.counters import SHUFFLE_BYTES, Counters
from minimr.job.shuffle import ShuffleMatrix
from minimr.stubs import jobs_pb2
from minimr.stubs.jobs_pb2 import REDUCE, Attempt


@dataclass(frozen=True)
class JobReport:
    """The master's messages about one job, or about some of its stages."""

    status: jobs_pb2.JobStatus
    stages: list[jobs_pb2.StageStatus]
    attempts: list[Attempt]  # Ordered by stage and task.
    is_selection: bool = False

    def select_stages(self, numbers: Container[int]) -> Self:
        """Return a report of the stages with these `numbers`, of which at least one must exist."""
        return replace(
            self,
            stages=[stage for stage in self.stages if stage.number in numbers],
            attempts=[attempt for attempt in self.attempts if attempt.stage in numbers],
            is_selection=True,
        )

    def build_timeline(self, zoom: int = 1) -> timeline.Timeline:
        if self.is_selection:
            start_ms, end_ms = self.stages[0].started_ms, self.stages[-1].ended_ms
        else:
            start_ms, end_ms = self.status.submitted_ms, self.status.ended_ms
        if not end_ms:  # The master's clock may be ahead of the local one.
            times_ms = (attempt.ended_ms or attempt.started_ms for attempt in self.attempts)
            end_ms = max(max(times_ms, default=start_ms), time.time_ns() // 1_000_000)
        return timeline.Timeline(self.attempts, start_ms, end_ms, zoom, self.stages)

    def sum_shuffle(self) -> ShuffleMatrix:
        return ShuffleMatrix.from_attempts(self.attempts)

    def get_partition_sizes(self) -> tuple[str, Counter[int]]:
        """Return the label of the last stage that has shuffled, and its bytes by reduce index."""
        reduces = [a for a in self.attempts if a.kind == REDUCE and a.state == Attempt.SUCCEEDED]
        sizes = {
            attempt.index: int(
                Counters().add_messages(attempt.result.counters).get(SHUFFLE_BYTES, 0)
            )
            for attempt in reduces
            if attempt.stage == reduces[-1].stage
        }
        return reduces[-1].stage_label if reduces else "", Counter(sizes)
