"""A job's prefetched map outputs count as its scratch space, but never make it fail."""

import asyncio
import random

from minimr.stubs.jobs_pb2 import CodeBundle
from minimr.util.units import KIB
from minimr.worker.tasks.runtime import JobEnvironment
from minimr.worker.tasks.scratch_space import JobScratch, ScratchMonitor


def test_the_cache_is_deleted_before_a_job_exceeds_its_limit(tmp_path):
    environment = JobEnvironment("job_1", CodeBundle(), tmp_path / "code", scratch_limit=300 * KIB)

    async def delete_cache():
        (tmp_path / "copy").unlink(missing_ok=True)

    async def write_files():
        job = JobScratch(environment, lambda: None, delete_cache)
        monitor, states = ScratchMonitor(), []
        monitor.add_job(job)
        for name in ("copy", "first", "second"):
            (tmp_path / name).write_bytes(random.Random(1).randbytes(200 * KIB))
            await monitor.check_usage(is_thorough=True)
            states.append(((tmp_path / "copy").exists(), bool(job.error)))
        monitor.remove_job(job)
        return states

    assert asyncio.run(write_files()) == [(True, False), (False, False), (False, True)]
