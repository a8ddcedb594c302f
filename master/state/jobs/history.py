"""The statuses of ended jobs. Their attempts and logs are only in the database."""

from collections import Counter

from minimr.errors import InvalidArgumentError
from minimr.master.state.context import MasterContext
from minimr.master.state.store.inodes import InodeTable
from minimr.stubs.jobs_pb2 import JobStatus

MAX_RETAINED_JOBS = 1000


class JobHistory:
    def __init__(self, context: MasterContext, inodes: InodeTable) -> None:
        self._context = context
        self._inodes = inodes
        self.jobs: dict[str, JobStatus] = {}  # Ordered by end time.

    def add_job(self, status: JobStatus) -> None:
        self.jobs[status.id] = status
        for part in status.result:
            self._inodes.add_reference(part.id)
        if len(self.jobs) > MAX_RETAINED_JOBS:
            # One user's many jobs must not displace the jobs and results of the others.
            ((user, _),) = Counter(job.user for job in self.jobs.values()).most_common(1)
            self._evict_job(next(job for job in self.jobs.values() if job.user == user))

    def find_job(self, job_id: str) -> JobStatus:
        if job_id not in self.jobs:
            raise InvalidArgumentError(
                f"Could not find job {job_id}. Run `minimr job list` for the job ids."
            )
        return self.jobs[job_id]

    def release_result(self, status: JobStatus) -> None:
        for part in status.result:
            self._inodes.release_reference(part.id)
        status.is_released |= bool(status.result)
        del status.result[:]
        self._context.save_record("jobs", status.id, status)

    def _evict_job(self, status: JobStatus) -> None:
        self.release_result(status)
        del self.jobs[status.id]
        self._context.save_record("jobs", status.id, None)
        for table in ("attempts", "logs", "stages", "submissions"):
            self._context.effects.deleted_prefixes.append((table, f"{status.id}/"))
