"""The Jobs service: submission, status, attempts and map output locations."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from minimr.errors import MinimrError
from minimr.master.state.jobs.model import report_lost_output
from minimr.master.state.jobs.planning import PlannedStage
from minimr.master.state.jobs.submissions import get_source_key, get_summary_key
from minimr.master.state.operations import MAX_STEP_SIZE
from minimr.master.state.validation import validate_message
from minimr.rpc import tokens
from minimr.rpc.errors import ServicerContext, abort_on_error
from minimr.rpc.principal import Principal, Role, get_principal
from minimr.stubs import jobs_pb2, store_pb2
from minimr.stubs.jobs_pb2_grpc import JobsServicer
from minimr.util.units import MIB

from .base import Service

_BYTES_PER_PAGE = 4 * MIB


class JobsService(Service, JobsServicer):
    async def Submit(
        self, request: jobs_pb2.SubmitRequest, context: ServicerContext
    ) -> store_pb2.ChangeReply:
        stage: PlannedStage | MinimrError | None

        def submit_job() -> store_pb2.ChangeReply:
            """Raise within an event, so that the error is audited and waits for the commit."""
            if isinstance(stage, MinimrError):
                raise stage
            if (principal := get_principal(context)).role == Role.USER:  # It may now be revoked.
                self._server.authorizer.check_principal(principal)
            return self._state_machine.submit_job(request, stage)

        async with abort_on_error(context):
            if len(request.inputs) + len(request.java_splits) > MAX_STEP_SIZE:
                await asyncio.to_thread(validate_message, request)
            else:
                validate_message(request)
            try:
                stage = await self._server.run_operation(self._state_machine.plan_job(request))
            except MinimrError as error:
                stage = error
            return await self._server.execute_event(
                lambda: self._run_audited(request, context, submit_job, "Submit")
            )

    async def Get(
        self, request: jobs_pb2.JobRequest, context: ServicerContext
    ) -> jobs_pb2.JobStatus:
        tracker = self._state_machine.tracker
        if request.wait_seconds:
            await self._execute_query(request, context, lambda: tracker.require_owner(request))
            if request.job_id in tracker.jobs:
                with contextlib.suppress(TimeoutError):
                    ended = self._server.job_ended[request.job_id]
                    await asyncio.wait_for(ended.wait(), request.wait_seconds)
        return await self._execute_query(request, context, lambda: tracker.get_status(request))

    async def List(
        self, request: jobs_pb2.ListJobsRequest, context: ServicerContext
    ) -> AsyncIterator[jobs_pb2.JobStatus]:
        tracker = self._state_machine.tracker
        for status in await self._execute_query(
            request, context, lambda: tracker.list_summaries(request.user)
        ):
            yield status

    async def Kill(
        self, request: jobs_pb2.JobRequest, context: ServicerContext
    ) -> jobs_pb2.JobStatus:
        return await self._execute_event(
            request, context, lambda: self._state_machine.tracker.kill_job(request), "Kill"
        )

    async def Release(
        self, request: jobs_pb2.JobRequest, context: ServicerContext
    ) -> store_pb2.Empty:
        await self._execute_event(
            request, context, lambda: self._state_machine.tracker.release_result(request), "Release"
        )
        return store_pb2.Empty()

    async def Attempts(
        self, request: jobs_pb2.JobRequest, context: ServicerContext
    ) -> AsyncIterator[jobs_pb2.AttemptPage]:
        lost_output_ids = await self._execute_query(
            request, context, lambda: self._state_machine.tracker.get_lost_output_ids(request)
        )
        rows = await self._read_rows("attempts", f"{request.job_id}/")
        logs = await self._read_rows("logs", f"{request.job_id}/") if request.details else {}
        page, page_bytes = jobs_pb2.AttemptPage(), 0
        for key, data in rows.items():
            attempt = page.attempts.add()
            attempt.ParseFromString(data)
            if attempt.is_output_lost or attempt.id in lost_output_ids:
                report_lost_output(attempt)
            if key in logs:
                attempt.log = jobs_pb2.Bytes.FromString(logs[key]).data.decode(errors="replace")
            page_bytes += len(data) + len(logs.get(key, b""))
            if page_bytes >= _BYTES_PER_PAGE:
                yield page
                page, page_bytes = jobs_pb2.AttemptPage(), 0
        page.log_token = self._create_token(context, tokens.describe_log_read(request.job_id))
        yield page

    async def Stages(
        self, request: jobs_pb2.JobRequest, context: ServicerContext
    ) -> AsyncIterator[jobs_pb2.StageStatus]:
        running = await self._execute_query(
            request, context, lambda: self._state_machine.tracker.get_running_stage(request)
        )
        for data in (await self._read_rows("stages", f"{request.job_id}/")).values():
            stage = jobs_pb2.StageStatus.FromString(data)
            if running and stage.number >= running.number:  # It has ended since the query.
                break
            yield stage
        if running:
            yield running

    async def GetSubmission(
        self, request: jobs_pb2.JobRequest, context: ServicerContext
    ) -> jobs_pb2.Submission:
        await self._execute_query(
            request, context, lambda: self._state_machine.tracker.require_owner(request)
        )
        summary_key, source_key = get_summary_key(request.job_id), get_source_key(request.job_id)
        prefix = f"{request.job_id}/" if request.details else summary_key
        if not (rows := await self._read_rows("submissions", prefix)):
            return jobs_pb2.Submission(is_unrecorded=True)
        submission = jobs_pb2.Submission.FromString(rows[summary_key])
        submission.source.update(jobs_pb2.CodeBundle.FromString(rows.get(source_key, b"")).code)
        return submission

    async def LocateMapOutputs(
        self, request: jobs_pb2.JobRequest, context: ServicerContext
    ) -> jobs_pb2.MapOutputs:
        outputs = await self._execute_query(
            request, context, lambda: self._state_machine.tracker.locate_map_outputs(request)
        )
        # The message is cached for all reduces, and they have the same principal.
        holder = Principal(Role.TASK, request.job_id)
        outputs.token = self._server.signer.create_token(
            holder, tokens.describe_fetch(request.job_id)
        )
        return outputs
