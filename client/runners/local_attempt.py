"""The directories and process state of an attempt that runs without a worker."""

import contextlib
from collections.abc import Iterator

from minimr.engine.context import AttemptContext, TaskEnvironment
from minimr.engine.usercode.fork_guard import install_fork_guard
from minimr.job import environments
from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import Assignment
from minimr.util.temporary_directories import TemporaryDirectory


@contextlib.contextmanager
def create_local_attempt(
    spec: JobSpec, assignment: Assignment, environment: TaskEnvironment
) -> Iterator[AttemptContext]:
    """Create the attempt's temporary directories, and change to its working directory."""
    install_fork_guard()
    with TemporaryDirectory() as scratch_directory, contextlib.ExitStack() as stack:
        if archive := environments.select_archive(assignment.stage.side_files):
            cache = environments.get_user_cache("environments")
            installation = environments.install_environment(cache, archive, environment.open_file)
            stack.enter_context(
                environments.activate_environment(stack.enter_context(installation))
            )
        (working_directory := scratch_directory / "work").mkdir()
        with contextlib.chdir(working_directory):
            yield AttemptContext(spec, assignment, environment, scratch_directory)
