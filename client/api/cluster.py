"""`Cluster`, the entry point of the Python API."""

import contextlib
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

from minimr import config as configuration
from minimr.client.fs.store import StoreFileSystem
from minimr.config import ClusterConfig
from minimr.errors import InvalidArgumentError, MasterUnreachableError, PermissionDeniedError
from minimr.rpc.credentials import read_credentials
from minimr.rpc.master_client import MasterClient, generate_request_id
from minimr.store.paths import AnyPath
from minimr.stubs import jobs_pb2
from minimr.stubs.store_pb2 import Empty
lazy from minimr.client.jobfile.inputs import find_inputs
lazy from minimr.client.jobfile.loader import JobBundle, JobSource, load_job
lazy from minimr.client.jobfile.side_files import upload_side_files
lazy from minimr.client.jobfile.stored_environments import store_archive
lazy from minimr.job.environments import Platform

from .admin import Admin
from .unreachable import check_credentials_exist, make_unreachable_error
lazy from .cluster_status import ClusterStatus
lazy from .job import Job
lazy from .status import JobStatus

if TYPE_CHECKING:
    from minimr.client.local.embedded import EmbeddedCluster

type Notify = Callable[[str], None]

_DUPLICATE_INTERVAL_SECONDS = 30.0  # An identical notification is suppressed for this long.

open_embedded_clusters: list[Cluster] = []  # The most recently started is last.


class Cluster:
    """A connection to a cluster, created with `Cluster.connect` or `Cluster.embedded`.

    Use it in a `with` statement, or call `close`.

    Attributes:
        fs: The store's file system. Relative paths start at the user's home directory.
        admin: The superuser's operations.
        user: The user name that requests are made as.
        config: The settings from cluster.yaml.
    """

    def __init__(
        self,
        config: ClusterConfig,
        user: str | None,
        notify: Notify | None,
        requires_user: bool = True,
    ) -> None:
        """Connect to the master of `config`. Applications call `connect` or `embedded`.

        Unless `requires_user`, the master's `require_user` is ignored.
        """
        self.config = config
        self.notify = _suppress_duplicates(notify or logging.getLogger("minimr").warning)
        check_credentials_exist(config)
        self.connection = MasterClient(
            config.masters, read_credentials(config.key_file), self.notify
        )
        try:
            self.settings = self.connection.perform_handshake()
            self.user = self._select_user(user, requires_user and self.settings.require_user)
        except BaseException as error:
            self.close()
            if isinstance(error, MasterUnreachableError):
                raise make_unreachable_error(config) from None
            raise
        self.connection.user = self.user
        self.fs = StoreFileSystem(self.connection, self.settings, self.user)
        self.admin = Admin(config, self.connection, self.user, self.status)

    @property
    def is_superuser(self) -> bool:
        """Whether `user` is the master's `superuser`."""
        return self.user == self.settings.superuser

    def _select_user(self, requested: str | None, is_required: bool) -> str:
        if not (certified := self.settings.user):
            return requested or configuration.get_current_user(self.config, is_required)
        if requested not in (None, "", certified):
            raise PermissionDeniedError(
                f"Permission denied: {self.config.key_file} is the credential of {certified}, and "
                f"cannot act as {requested}."
            )
        if (ignored := configuration.get_requested_user()) not in ("", certified):
            self.notify(f"Acting as {certified}, not {ignored}, because user.pem decides the name.")
        return certified

    @classmethod
    def connect(
        cls,
        cluster_file: AnyPath | None = None,
        user: str | None = None,
        notify: Notify | None = None,
    ) -> Self:
        """Connect to a running cluster.

        Args:
            cluster_file: The path of a cluster.yaml. By default it is located as on the command
                line.
            user: The user name to act as. By default it is determined as on the command line. A
                user.pem allows only its own name.
            notify: Receives warnings and the reasons for long waits. By default they are logged to
                the logger "minimr".

        Raises:
            MasterUnreachableError: The master does not respond.
        """
        return cls(
            configuration.load_config(configuration.find_cluster_file(cluster_file)), user, notify
        )

    @staticmethod
    def embedded(
        workers: int = 3, notify: Notify | None = None, *, masters: int = 1, **settings: Any
    ) -> EmbeddedCluster:
        """Start a temporary cluster on this machine, and return a connection to it.

        The masters and the workers are subprocesses. They are stopped, and their files deleted, by
        `close`, at the end of a `with` statement, or when the interpreter exits. The cluster also
        has the actions of `minimr chaos` as methods.

        Args:
            workers: The number of workers.
            notify: As for `connect`.
            masters: The number of masters: 1, or 3 or 5 for automatic failover.
            **settings: Keys of cluster.yaml, such as `block_size="1MiB"`.
        """
        from minimr.client.local.embedded import start_embedded_cluster

        return start_embedded_cluster(workers, masters, notify, settings)

    def submit(
        self,
        job: JobSource | JobBundle,
        input: str | Mapping[str, Any] | Sequence[Any] | None = None,
        output: str | None = None,
        *,
        overwrite: bool = False,
        params: Mapping[str, Any] | None = None,
        **keys: Any,
    ) -> Job:
        """Submit a job, and return without waiting for it.

        Args:
            job: The path of a job.yaml, or a dict of its keys.
            input: Overrides the job's `input`. Paths are store paths.
            output: Overrides the job's `output`, a store directory. If the job has none, get its
                result with `Job.read`.
            overwrite: Whether to replace the output of an earlier job at `output`.
            params: Overrides values in the job's `params`.
            **keys: Override other job keys, such as `reducers=3`.

        Raises:
            InvalidArgumentError: The job is invalid, or its output cannot be replaced.
        """
        overrides = {"input": input, "output": output, **keys}
        bundle = (
            job if isinstance(job, JobBundle) else load_job(job, overrides, params, self.notify)
        )
        inputs = find_inputs(self.fs, bundle.spec)
        output_path = self.fs.make_absolute(bundle.output) if bundle.output else ""
        step_outputs = {
            step: self.fs.make_absolute(path)
            for step, path in bundle.spec.list_step_outputs().items()
        }
        # The commands pass a bundle. They print the result, and have no use for typed pairs.
        keeps_pairs = not (output_path or isinstance(job, JobBundle))
        return self.start_job(
            bundle,
            inputs,
            output_path,
            overwrite,
            step_outputs=step_outputs,
            keeps_pairs=keeps_pairs,
        )

    def start_job(
        self,
        job: JobBundle,
        inputs: list[jobs_pb2.InputFile],
        output: str,
        overwrite: bool,
        **fields: Any,
    ) -> Job:
        """Upload the side files of a loaded `job` and submit it. Applications call `submit`.

        `inputs` are the resolved input files. `output` is an absolute store path, or "" for none.
        `fields` are further fields of the `SubmitRequest`.
        """
        request = jobs_pb2.SubmitRequest(
            request_id=generate_request_id(),
            user=self.user,
            code_bundle=job.code_bundle,
            inputs=inputs,
            output=output,
            overwrite=overwrite,
            **fields,
        )
        with contextlib.ExitStack() as stack:  # Holds the upload's lease until Submit returns.
            archives = job.resolve_requirements(stack, self._list_worker_platforms)
            side_files = [*job.side_files, *(store_archive(self.fs, file) for file in archives)]
            upload_side_files(self.fs, side_files, request, stack)
            return self.job(self.connection.call_unary(self.connection.jobs.Submit, request).id)

    def _list_worker_platforms(self) -> set[Platform]:
        workers = self.connection.call_unary(self.connection.cluster.Status, Empty()).workers
        return {
            Platform.parse_text(worker.registration.platform)
            for worker in workers
            if worker.state != "dead" and worker.registration.platform
        }

    def job(self, job_id: str | int) -> Job:
        """Return a handle to the job `job_id`, which is a full id or a job number.

        For example, 4 selects job_47edec_0004.

        Raises:
            InvalidArgumentError: No job has that number. A full id is not checked until it is used.
        """
        job_id = str(job_id)
        if job_id.isdecimal():
            ids_by_number = {job.id.rpartition("_")[2].lstrip("0"): job.id for job in self.jobs()}
            if job_id.lstrip("0") not in ids_by_number:
                raise InvalidArgumentError(
                    f"Could not find job {job_id}. `minimr job list` shows the job ids."
                )
            job_id = ids_by_number[job_id.lstrip("0")]
        return Job(self.connection, self.fs, job_id)

    def jobs(self) -> list[JobStatus]:
        """Return the status of all running and finished jobs, oldest first, without counters.

        The status of another user's job has no `output`, `error`, `notices` or `waiting_for`.
        """
        request = jobs_pb2.ListJobsRequest(user=self.user)
        messages = self.connection.call_streaming(self.connection.jobs.List, request)
        return [JobStatus.from_message(message) for message in messages]

    def status(self) -> ClusterStatus:
        """Return the state of the master, the workers and the store."""
        call = self.connection.call_unary
        return ClusterStatus.from_message(
            call(self.connection.cluster.Status, Empty()),
            call(self.connection.admin.ListRefusedWorkers, Empty()).workers,
        )

    def close(self) -> None:
        """Close the connection. Submitted jobs continue to run."""
        self.connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _suppress_duplicates(notify: Notify) -> Notify:
    """Wrap `notify` so that it drops a message that it delivered recently."""
    last_sent_at: dict[str, float] = {}

    def notify_unless_duplicate(message: str) -> None:
        now = time.monotonic()
        if message not in last_sent_at or now - last_sent_at[message] > _DUPLICATE_INTERVAL_SECONDS:
            last_sent_at[message] = now
            notify(message)

    return notify_unless_duplicate
