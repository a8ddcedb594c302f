"""The job lifecycle: submission, stage transitions, output commit and recovery."""

import itertools

from minimr.errors import (
    MinimrError,
    NonRetryableJobError,
    PathNotFoundError,
    QuotaExceededError,
)
from minimr.job import outputs, stages
from minimr.job.output_sets import OutputSets, find_csv_schemas
from minimr.job.spec import JobSpec
from minimr.master.state.context import MasterContext, MetadataReader
from minimr.master.state.membership import WorkerRegistry
from minimr.master.state.operations import Operation
from minimr.master.state.store.inodes import Inode
from minimr.master.state.store.storage_manager import StorageManager
from minimr.stubs.cluster_pb2 import OutputIds, WorkerCommand
from minimr.stubs.jobs_pb2 import Attempt, JobStatus, SubmitRequest
from minimr.stubs.records_pb2 import PlanRecord
from minimr.util.units import format_count

from .attempt_results import AttemptResultHandler
from .attempts import AttemptManager
from .history import JobHistory
from .model import StageState, get_output_paths, get_stage_prefix, list_file_ids
from .planning import PlannedStage, Planner, index_plan
from .replica_notice import remove_stored_notice
from .submissions import save_submission


class JobManager:
    def __init__(
        self,
        context: MasterContext,
        workers: WorkerRegistry,
        store: StorageManager,
        attempts: AttemptManager,
        result_handler: AttemptResultHandler,
    ) -> None:
        self._context = context
        self._workers = workers
        self._store = store
        self._attempts = attempts
        self._result_handler = result_handler
        self._planner = Planner(context, store)
        self.running: dict[str, StageState] = {}
        self.history = JobHistory(context, store.inodes)

    def recover_jobs(self, metadata: MetadataReader) -> None:
        statuses = [JobStatus.FromString(data) for _, data in metadata.read_rows("jobs")]
        plans = dict(metadata.read_rows("plans"))
        for status in sorted(statuses, key=lambda s: (s.ended_ms, s.submitted_ms)):
            remove_stored_notice(status)
            if status.state != JobStatus.RUNNING:
                self.history.add_job(status)
                continue
            plan = PlanRecord.FromString(plans[status.id])
            job = self._create_stage_state(status, index_plan(plan))
            for _, data in metadata.read_rows(
                "attempts", get_stage_prefix(job.id, job.stage.number)
            ):
                attempt = Attempt.FromString(data)
                self._attempts.replay_attempt(job, attempt)
                if attempt.state == Attempt.SUCCEEDED:
                    self._result_handler.replay_commit(job, attempt)
                # An earlier release did not store `stage_started_ms`.
                status.stage_started_ms = status.stage_started_ms or attempt.started_ms
            status.stage_started_ms = status.stage_started_ms or self._context.wall_ms

    def plan_job(self, request: SubmitRequest) -> Operation[PlannedStage]:
        self._check_limits(request)
        return (yield from self._planner.plan_first_stage(request))

    def start_job(self, request: SubmitRequest, stage: PlannedStage) -> str:
        """Start a job whose `stage` is from `plan_job`. Any state may have changed since."""
        namespace, plan = self._store.namespace, stage.plan
        user = namespace.get_user(request.user)
        spec = JobSpec.decode(request.code_bundle.spec)
        self._check_limits(request)
        for file in request.side_files:
            self._store.replicas.check_committable(file.content)
        if deleted_ids := stage.file_ids.difference(self._store.inodes.by_id):
            files = stages.iterate_stage_files(plan)
            raise PathNotFoundError(next(file.path for file in files if file.id in deleted_ids))
        for path in get_output_paths(request).values():
            if spec.jar:
                namespace.check_merged_output(user, path, names=())
            else:
                input_paths = [file.path for file in request.inputs]
                namespace.check_output(user, path, request.overwrite, input_paths)

        for file in plan.stage.side_files:
            if not file.path:
                inode = self._store.inodes.create_file(user.name, file.content)
                file.id, file.length = inode.record.id, inode.offsets[-1]
                file.ClearField("content")
                stage.file_ids.add(file.id)
        self._context.cluster.last_job += 1
        self._context.save_cluster()
        status = JobStatus(
            id=f"job_{self._context.epoch[:6]}_{self._context.cluster.last_job:04}",
            name=spec.name,
            user=user.name,
            submitted_ms=self._context.wall_ms,
            stage_started_ms=self._context.wall_ms,
            output=request.output,
            step_outputs=request.step_outputs,
            spec=request.code_bundle.spec,
        )
        self._context.save_record("jobs", status.id, status)
        self._context.save_record("plans", status.id, plan)
        save_submission(self._context, status.id, request)
        job = self._create_stage_state(status, stage)
        self._context.log_message(
            f"{job.id} of {user.name} starts with {format_count(len(plan.splits), 'map')}."
        )
        return job.id

    def _check_limits(self, request: SubmitRequest) -> None:
        uploads = [file.content for file in request.side_files if not file.path]
        self._store.quotas.check_new_files(request.user, uploads, len(uploads))
        limit = self._context.config.user_max_jobs
        if not (limit and self._store.accounts.is_personal(request.user)):
            return
        if sum(job.user == request.user for job in self.running.values()) >= limit:
            raise QuotaExceededError(
                f"{request.user} has {format_count(limit, 'running job')}, which is the cluster's "
                "`user_max_jobs`. Wait for one to end, or stop one with `minimr job kill`."
            )

    def expire_jobs(self) -> None:
        """Fail the jobs of personal accounts that have exceeded `user_max_job_time`."""
        limit = self._context.config.user_max_job_time
        for job in list(self.running.values()) if limit else ():
            if self._context.now - job.started_at > limit and self._store.accounts.is_personal(
                job.user
            ):
                reason = (
                    f"The job has run for {limit:g} s, which is the cluster's `user_max_job_time`. "
                    "Check it for an endless loop, or ask the administrator for more time."
                )
                self.end_job(job, JobStatus.FAILED, reason)

    def _create_stage_state(self, status: JobStatus, stage: PlannedStage) -> StageState:
        is_sandboxed = (
            self._context.config.task_isolation == "sandbox"
            and self._store.accounts.is_personal(status.user)
        )
        previous = self.running.get(status.id)
        started_at = previous.started_at if previous else self._context.now
        job = self.running[status.id] = StageState(status, *stage, is_sandboxed, started_at)
        for file_id in job.file_ids:
            self._store.inodes.add_reference(file_id)
        for path in get_output_paths(status).values():
            self._store.namespace.reserved[path] = job.id
        return job

    def end_stage(self, job: StageState) -> None:
        """Verify that every part is readable, then start the next stage or commit the output."""
        if job.is_ending:
            return
        self._result_handler.discard_unreadable_outputs(job)
        if job.last_phase.is_done:
            job.is_ending = True
            self._stop_attempts(job, "Its stage ended.")
            self._context.start_operation(self._finish_stage(job))

    def _finish_stage(self, job: StageState) -> Operation[None]:
        try:
            if job.job_spec.jar:
                self._commit_output(job, self._collect_named_files(job))
            else:
                yield from self._advance_job(job)
        except MinimrError as error:
            if job.id in self.running:
                self.end_job(job, JobStatus.FAILED, str(error))

    def _collect_named_files(self, job: StageState) -> dict[str, Inode]:
        """Return a Java job's output files by name. Of equal names, the last task's is kept."""
        files: dict[str, Inode] = {}
        duplicate_name = ""
        for attempt in job.list_attempts_with_files():
            for file in attempt.result.files:
                if file.name in files:
                    duplicate_name = file.name
                files[file.name] = self._store.inodes.by_id[file.id]
        if duplicate_name:
            job.add_notice(
                f"Several tasks wrote {duplicate_name}, and only the last task's file is kept. "
                "Include the task id in the file name."
            )
        return files

    def _advance_job(self, job: StageState) -> Operation[None]:
        """Begin the stage that follows `job`'s completed one, or commit the output if none does."""
        notices: list[str] = []
        stage = yield from self._planner.plan_next_stage(job, notices.append)
        if job.id not in self.running:  # It was killed in the meantime.
            return
        job.status.notices.extend(notices)
        if stage.plan.HasField("stage"):
            self._begin_stage(job, stage)
            return
        inodes = self._store.inodes.by_id
        files = OutputSets(job.job_spec, stage.plan.output_sets).name_files()
        job.status.csv_schemas.update(find_csv_schemas(job.job_spec, files))
        self._commit_output(job, {name: inodes[file.id] for name, file in files.items()})

    def _begin_stage(self, old: StageState, stage: PlannedStage) -> None:
        self._save_stage(old, JobStatus.SUCCEEDED)
        job = self._create_stage_state(old.status, stage)
        job.status.stage_started_ms = self._context.wall_ms
        job.code_sent_sessions, job.last_scheduled_at, job.time_slice = (
            old.code_sent_sessions,
            old.last_scheduled_at,
            old.time_slice,
        )
        job.log_bytes = old.log_bytes
        self._context.save_record("jobs", job.id, job.status)
        self._context.save_record("plans", job.id, job.plan)
        self._release_files(old)
        for worker_id, tasks in old.outputs_by_worker.items():
            ids = OutputIds(
                job_id=job.id,
                attempt_ids=(t.committed_attempt.id for t in tasks if t.committed_attempt),
            )
            self._workers.send_command(
                self._workers.by_id[worker_id], WorkerCommand(drop_outputs=ids)
            )

    def _save_stage(self, job: StageState, state: JobStatus.State.ValueType) -> None:
        status = job.build_stage_status(state, ended_ms=self._context.wall_ms)
        self._context.save_record("stages", get_stage_prefix(job.id, status.number), status)

    def _commit_output(self, job: StageState, files: dict[str, Inode]) -> None:
        """Link `files` into all of the job's output directories, or into none."""
        namespace, is_java = self._store.namespace, bool(job.job_spec.jar)
        user, paths = namespace.get_user(job.user), get_output_paths(job.status)
        files_by_step = {
            step: files if is_java else outputs.select_step_files(files, step) for step in paths
        }
        self._release_reservations(job)
        for step, path in paths.items():
            try:
                namespace.check_output_quota(user, files_by_step[step])
                if is_java:
                    namespace.check_merged_output(user, path, files)
                else:
                    namespace.check_output(
                        user, path, job.plan.overwrite, inputs=(), names=files_by_step[step]
                    )
            except MinimrError as error:
                raise NonRetryableJobError(
                    f"The output {path} could not be committed: {error}"
                ) from None
        for step, path in paths.items():
            namespace.commit_output(user, path, files_by_step[step], merge=is_java)
        if not is_java:
            job.status.result.extend(f.to_status(name) for name, f in files.items() if not f.parent)
        job.status.output_digest = outputs.compute_digest(
            (name, file.record.id, file.offsets[-1]) for name, file in files.items()
        )
        self.end_job(job, JobStatus.SUCCEEDED)

    def end_job(self, job: StageState, state: JobStatus.State.ValueType, error: str = "") -> None:
        self._stop_attempts(
            job, "Its job was killed." if state == JobStatus.KILLED else "Its job ended."
        )
        for worker in job.code_sent_sessions:
            self._workers.send_command(worker, WorkerCommand(drop_job=job.id))
        status = job.status
        status.MergeFrom(job.get_progress(with_counters=True))
        # Map outputs that were lost after the shuffle do not count.
        if state == JobStatus.SUCCEEDED:
            status.maps.done, status.maps.progress = status.maps.total, 1.0
        else:
            for attempt in job.list_lost_outputs() if self._workers.is_recovered else ():
                attempt.is_output_lost = True
                self._attempts.save_attempt(attempt)
        self._save_stage(job, state)
        status.state, status.error, status.ended_ms = state, error, self._context.wall_ms
        self._context.save_record("jobs", job.id, status)
        self._context.save_record("plans", job.id, None)
        self._context.effects.ended_jobs.append(job.id)
        self._context.log_message(f"{job.id} {JobStatus.State.Name(state).lower()}.")
        del self.running[job.id]
        self.history.add_job(status)
        self._release_reservations(job)
        self._release_files(job)

    def _release_reservations(self, job: StageState) -> None:
        for path in get_output_paths(job.status).values():
            self._store.namespace.reserved.pop(path, None)

    def _stop_attempts(self, job: StageState, reason: str) -> None:
        for phase in (job.maps, job.reduces):
            for running in [running for task in phase.active for running in task.running]:
                self._attempts.kill_attempt(running, reason)

    def _release_files(self, job: StageState) -> None:
        output_ids = itertools.chain.from_iterable(
            map(list_file_ids, job.list_attempts_with_files())
        )
        for file_id in (*output_ids, *job.file_ids):
            self._store.inodes.release_reference(file_id)
        file_ids, inodes = job.status.under_replicated_files, self._store.inodes.by_id
        file_ids[:] = [file_id for file_id in file_ids if file_id in inodes]
