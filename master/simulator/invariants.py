"""Invariants that hold after every event, under any fault. A violation is a bug in the master."""

from collections import Counter

from minimr.job.stages import iterate_stage_files
from minimr.master.state.context import Effects
from minimr.master.state.jobs.model import StageState
from minimr.master.state.state_machine import MasterStateMachine
from minimr.metadata.positions import get_sort_key
from minimr.stubs.cluster_pb2 import Prefetch
from minimr.stubs.jobs_pb2 import Attempt, JobStatus
from minimr.stubs.metadata_pb2 import WriteBatch
from minimr.stubs.records_pb2 import InodeRecord

from .leader_term import LeaderTerm
from .network import Network
from .storage import History
from .worker import SimulatedWorker


class InvariantViolation(AssertionError):
    pass


def assert_invariant(condition: object, description: str) -> None:
    if not condition:
        raise InvariantViolation(description)


class InvariantChecker:
    def __init__(self, network: Network) -> None:
        self.committed = History()  # The longest history that a leader has committed.
        self._network = network
        self._workers = network.workers
        self._leaders: dict[int, LeaderTerm] = {}  # The one that has committed, by term.
        self._checked_event_counts: dict[LeaderTerm, int] = {}
        self._checked_histories: list[History] = []
        self._checksums: dict[tuple[int, int], int] = {}  # By position.
        # The committed state, reconstructed from the master's writes.
        self._attempts: dict[str, Attempt] = {}
        self._committed_attempts: dict[str, set[str]] = {}
        self._files: dict[str, InodeRecord] = {}
        self._ended: dict[str, JobStatus.State.ValueType] = {}
        self._prefetched: set[tuple[str, int]] = set()  # Map attempt id and partition.
        network.on_commit = self._check_commit

    def _check_commit(self, term: LeaderTerm, effects: Effects) -> None:
        assert_invariant(
            self._leaders.setdefault(term.number, term) is term,
            "at most one leader commits in a term",
        )
        if term.history is not self.committed:
            self._check_history(term.history)
        for _, command in effects.commands:
            if command and command.HasField("start"):
                stored = {attempt.id for attempt in self._attempts.values()}
                assert_invariant(
                    command.start.attempt.id in stored, "an attempt is stored before it starts"
                )
            elif command and command.HasField("prefetch"):
                self._check_prefetch(command.prefetch)

    def _check_prefetch(self, command: Prefetch) -> None:
        accepted_outputs = {
            (attempt.id, attempt.worker.id)
            for attempt in self._attempts.values()
            if (attempt.job_id, attempt.stage) == (command.job_id, command.stage)
            and attempt.state in (Attempt.SUCCEEDED, Attempt.SUPERSEDED)
        }
        for output in command.outputs.outputs:
            assert_invariant(
                (output.attempt_id, output.worker_id) in accepted_outputs,
                "only the output of a successful attempt of the same stage is prefetched",
            )
            copies = {(output.attempt_id, partition) for partition in command.partitions}
            assert_invariant(
                self._prefetched.isdisjoint(copies), "a partition is prefetched at most once"
            )
            self._prefetched |= copies

    def _check_history(self, history: History) -> None:
        batches = history.list_batches_after(self.committed)
        if batches is None:  # A replaced leader may learn late of a commit that its successor has.
            assert_invariant(
                self.committed.list_batches_after(history) is not None,
                "no acknowledged change is lost: a leader's history has every earlier commit",
            )
            return
        self.committed = history
        for batch in batches:
            self._check_batch(batch)

    def _check_batch(self, batch: WriteBatch) -> None:
        for row in batch.writes:
            table, key, data = row.table, row.key, row.record
            if table == "attempts" and data:
                self._check_attempt(key, Attempt.FromString(data))
            elif table == "inodes":
                self._files[key] = InodeRecord.FromString(data or b"")
            elif table == "jobs" and data and (state := JobStatus.FromString(data).state):
                assert_invariant(
                    self._ended.setdefault(key, state) == state, f"{key} ends only once"
                )
        for task, committed_attempts in self._committed_attempts.items():
            assert_invariant(
                len(committed_attempts) <= 1,
                f"{task} has at most one committed attempt: {committed_attempts}",
            )

    def _check_attempt(self, key: str, attempt: Attempt) -> None:
        before = self._attempts.get(key, attempt)
        self._attempts[key] = attempt
        assert_invariant(before.id == attempt.id, f"{key} identifies one attempt")
        is_superseded = (before.state, attempt.state) == (Attempt.SUCCEEDED, Attempt.SUPERSEDED)
        assert_invariant(
            before.state in (Attempt.RUNNING, attempt.state) or is_superseded,
            f"{key} keeps its final state",
        )
        committed_attempts = self._committed_attempts.setdefault(key.rpartition("/")[0], set())
        if attempt.state == Attempt.SUCCEEDED:
            committed_attempts.add(attempt.id)
        else:
            committed_attempts.discard(attempt.id)

    def check_deletion(self, worker: SimulatedWorker, block_id: str) -> None:
        others = [other for other in self._workers.values() if other is not worker]
        for file in self._files.values():
            if any(block.id == block_id for block in file.blocks):
                assert_invariant(
                    any(other.blocks.get(block_id) for other in others),
                    f"no referenced block is deleted: this is the last valid replica of {block_id}",
                )
                assert_invariant(
                    sum(other.has_or_lost_block(block_id) for other in others) >= file.replication,
                    f"no deletion leaves {block_id} with fewer than {file.replication} replicas",
                )

    def check_state(self) -> None:
        for master in self._network.endpoints:
            term = master.term
            if term and self._checked_event_counts.get(term) != term.event_count:
                self._checked_event_counts[term] = term.event_count
                _check_slots(term.state_machine)
                _check_usage(term.state_machine)
                if self._network.scenario.balance_bandwidth:
                    _check_stored_bytes(term.state_machine)
                for job in term.state_machine.tracker.jobs.values():
                    _check_job(term.state_machine, job)
        histories = [master.storage.history for master in self._network.masters.values()]
        histories += [worker.storage.history for worker in self._workers.values()]
        if histories != self._checked_histories:
            self._checked_histories = histories
            self._check_replicas(histories)

    def _check_replicas(self, histories: list[History]) -> None:
        for history in histories:
            key = get_sort_key(history.batch.position)
            assert_invariant(
                self._checksums.setdefault(key, history.checksum) == history.checksum,
                f"replicas at the position {key} have the same content",
            )
        assert_invariant(
            any(history.list_batches_after(self.committed) is not None for history in histories),
            "no acknowledged change is lost: some disk has every commit",
        )


def _check_usage(state_machine: MasterStateMachine) -> None:
    store, expected = state_machine.store, Counter[str]()
    for inode in store.inodes.by_id.values():
        expected[inode.record.owner] += inode.offsets[-1] * inode.record.replication
    for name, usage in store.quotas.usage.items():
        assert_invariant(usage.space == expected[name], "a user is charged for the files it owns")
        assert_invariant(
            not usage.reserved_space or name in store.quotas.lease_owners.values(),
            "space is reserved only under an open lease",
        )


def _check_stored_bytes(state_machine: MasterStateMachine) -> None:
    replicas, blocks = state_machine.store.replicas, state_machine.store.replicas.committed_blocks
    for worker_id, block_ids in replicas.by_worker.items():
        expected = sum(blocks[block_id].length for block_id in block_ids if block_id in blocks)
        assert_invariant(
            replicas.bytes_by_worker[worker_id] == expected,
            "a worker's byte count is the sum of its committed blocks",
        )


def _check_slots(state_machine: MasterStateMachine) -> None:
    attempts = state_machine.tracker.attempts
    for worker in state_machine.workers.by_id.values():
        running = len(attempts.by_worker[worker.id])
        assert_invariant(
            running <= worker.record.registration.slots, "no worker has more attempts than slots"
        )
        assert_invariant(
            not running or worker.connection_state.name != "DISCONNECTED",
            "a disconnected worker has no attempts",
        )
    assert_invariant(
        all(worker.is_live for worker in attempts.free_workers.values()),
        "every worker with a free slot is live",
    )
    assert_invariant(
        all(state_machine.tracker.jobs.get(r.job.id) is r.job for r in attempts.running.values()),
        "every running attempt belongs to the current stage of its job",
    )
    by_user = Counter(running.job.user for running in attempts.running.values())
    assert_invariant(
        by_user == attempts.by_user, "the per-user attempt counts match the running attempts"
    )


def _check_job(state_machine: MasterStateMachine, job: StageState) -> None:
    for phase in (job.maps, job.reduces):
        tasks = [*phase.waiting, *phase.blocked, *phase.active, *phase.done]
        assert_invariant(len(tasks) == len(phase.tasks), "every task is in exactly one state")
        for task in phase.done:
            assert_invariant(
                task.committed_attempt and not task.running,
                "a finished task has a committed attempt and no running attempt",
            )
        for task in phase.active:
            assert_invariant(
                1 <= len(task.running) <= 2, "a task has at most one speculative attempt"
            )
    assert_invariant(
        not job.is_ending or (job.last_phase.is_done and not job.running_count),
        "a stage runs nothing while its successor is planned",
    )
    if job.reduces.active or job.reduces.done:
        assert_invariant(
            all(task.committed_attempt for task in job.maps.tasks),
            "reduces start only after every map is committed",
        )
    for file in iterate_stage_files(job.plan):
        assert_invariant(
            file.id in state_machine.store.inodes.by_id, "the files that a stage reads exist"
        )
    if job.status.output:
        directory = state_machine.store.inodes.root.children or {}
        assert_invariant(
            job.status.output[1:] not in directory, "a running job's output is not visible"
        )
