"""Drives the master's state machine directly, with scripted workers and a virtual clock."""

import itertools
from collections import defaultdict

from minimr.config import ClusterConfig
from minimr.job.spec import JobSpec
from minimr.master.simulator.master import MemoryDatabase
from minimr.master.state.context import TICK_SECONDS
from minimr.master.state.operations import run_to_completion
from minimr.master.state.state_machine import MasterStateMachine
from minimr.master.state.validation import validate_message
from minimr.stubs.cluster_pb2 import (
    AttemptCompletion,
    AttemptFailure,
    DiskUsage,
    Heartbeat,
    WorkerInventory,
    WorkerMessage,
    WorkerRegistration,
)
from minimr.stubs.jobs_pb2 import Attempt, Bytes, CodeBundle, InputFile, SubmitRequest
from minimr.stubs.metadata_pb2 import Position
from minimr.stubs.store_pb2 import (
    Block,
    ChangeRequest,
    CommitFile,
    Empty,
    FileBlocks,
    WorkerAddress,
)

HEALTHY_DISK = DiskUsage(capacity=1 << 50, available=1 << 50)


class StateMachineDriver:
    def __init__(self, worker_count=1, slots=1, database=None, **settings):
        self.database = database or MemoryDatabase()
        self.config = ClusterConfig(superuser="admin", **settings)
        self.slots = slots
        self.now = 0.0
        self.written_bytes = 0
        self.defers_operations = False
        self._numbers = itertools.count(1)
        self.restart_master()
        for number in range(1, worker_count + 1):
            self.attach_worker(f"worker-{number}")

    def restart_master(self):
        self.state_machine = MasterStateMachine(
            self.config, self.database, f"{next(self._numbers):016x}", 0
        )
        self.sessions = {}
        self.disks = {}
        self.operations = []
        self.commands = defaultdict(list)  # By worker name.

    def commit_effects(self):
        effects = self.state_machine.take_effects()
        self.database.apply_batches([effects.to_batch(Position(sequence=1))])
        self.written_bytes += sum(len(data or b"") for data in effects.writes.values())
        names = {session: name for name, session in self.sessions.items()}
        for session, command in effects.commands:
            if command and session in names:
                self.commands[names[session]].append(command)
        self.operations += effects.operations
        if self.operations and not self.defers_operations:
            run_to_completion(self.operations.pop(0))
            self.commit_effects()

    def attach_worker(self, name, can_run_java=False, registration=None, block_ids=(), **inventory):
        """`name` is also the id. `registration` overrides fields of the default one."""
        session = self.sessions[name] = next(self._numbers)
        self.disks[name] = HEALTHY_DISK
        peer = WorkerAddress(id=name, name=name, address=f"{name}:1")
        message = WorkerRegistration(
            peer=peer, host=name, slots=self.slots, instance="1", can_run_java=can_run_java
        )
        message.MergeFrom(WorkerRegistration(**registration or {}))
        self.state_machine.handle_registration(session, message)
        if block_ids:
            self.send_message(name, blocks={"stored": block_ids})
        self.send_message(name, inventory=WorkerInventory(disk=HEALTHY_DISK, **inventory))

    def detach_worker(self, name):
        self.state_machine.handle_stream_end(self.sessions.pop(name))
        self.commit_effects()

    def send_message(self, name, **fields):
        self.state_machine.handle_message(self.sessions[name], WorkerMessage(**fields))
        self.commit_effects()

    def set_disk(self, name, disk):
        self.disks[name] = disk
        self.send_message(name, heartbeat=Heartbeat(disk=disk))

    def advance_time(self, seconds):
        for _ in range(round(seconds / TICK_SECONDS)):
            self.now += TICK_SECONDS
            self.state_machine.context.set_time(self.now, round(self.now * 1000))
            for name, session in self.sessions.items():
                self.state_machine.handle_message(
                    session, WorkerMessage(heartbeat=Heartbeat(disk=self.disks[name]))
                )
            self.state_machine.handle_tick()
            self.commit_effects()

    def apply_change(self, user="ann", **change):
        request = ChangeRequest(request_id=str(next(self._numbers)), user=user, **change)
        validate_message(request)
        reply = self.state_machine.apply_change(request)
        self.commit_effects()
        return reply

    def make_content(self, lease_id, block_count=1, replica_locations=("worker-1",), replication=1):
        content = FileBlocks(replication=replication, block_size=1024)
        for _ in range(block_count):
            block = Block(id=f"{lease_id}.{next(self._numbers)}", length=10)
            content.blocks.add(block=block, worker_ids=replica_locations)
        return content

    def write_file(self, path, if_exists=CommitFile.REFUSE, **content_options):
        content = self.make_content(self.apply_change(open_lease=Empty()).id, **content_options)
        self.apply_change(commit_file=CommitFile(path=path, content=content, if_exists=if_exists))
        return content

    def submit_job(self, user="ann", map_count=1, reducers=0, **options):
        """Submit a job over a `range` input, with one record per map."""
        options = {"speculation": False, "split_size": 1} | options
        spec = JobSpec(input="range", reducers=reducers, **options)
        spec.input = spec.sources[0]
        spec.input.path, spec.input.range = None, map_count
        return self.submit_spec(spec, user, inputs=[InputFile(label="range", length=map_count)])

    def submit_spec(self, spec, user="ann", **fields):
        request_id, code_bundle = str(next(self._numbers)), CodeBundle(spec=spec.encode())
        request = SubmitRequest(request_id=request_id, user=user, code_bundle=code_bundle, **fields)
        validate_message(request)
        job_id = self.state_machine.submit_job(request).id
        self.commit_effects()
        return job_id

    def get_running_attempts(self):
        return [running.attempt for running in self.state_machine.tracker.attempts.running.values()]

    def complete_attempt(self, attempt, **result):
        completion = AttemptCompletion(attempt_id=attempt.id, result=result)
        job = self.state_machine.tracker.jobs[attempt.job_id]
        if attempt.kind == job.last_phase.kind:
            completion.result.part.CopyFrom(
                self.make_content(attempt.id, replica_locations=[attempt.worker.id])
            )
        self.send_message(attempt.worker.id, completion=completion)

    def fail_attempt(self, attempt, kind=AttemptFailure.ERROR, **fields):
        failure = AttemptFailure(kind=kind, message="ValueError: bad record", **fields)
        completion = AttemptCompletion(attempt_id=attempt.id, failure=failure)
        self.send_message(attempt.worker.id, completion=completion)

    def complete_running_attempts(self, **result):
        """Complete the attempts that are running now, and return them."""
        attempts = self.get_running_attempts()
        for attempt in attempts:
            self.complete_attempt(attempt, **result)
        return attempts

    def get_job_status(self, job_id):
        return self.state_machine.tracker.build_status(job_id, with_counters=True)

    def get_attempt_states(self, job_id):
        return [attempt.state for attempt in self.get_stored_attempts(job_id)]

    def get_commands(self, name, field):
        """Return the `field` of each command to worker `name` that sets it."""
        return [getattr(c, field) for c in self.commands[name] if c.HasField(field)]

    def get_stored_attempts(self, job_id):
        logs = dict(self.database.read_rows("logs", job_id))
        attempts = []
        for key, data in self.database.read_rows("attempts", job_id):
            attempts.append(Attempt.FromString(data))
            attempts[-1].log = Bytes.FromString(logs.get(key, b"")).data.decode()
        return attempts
