"""Runs a random scenario with transient faults, and verifies the output and the final state."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal

from minimr.job.counters import USER, Counters
from minimr.stubs.jobs_pb2 import MAP, Attempt, JobStatus, Stage
from minimr.util.fault_plan import MASTER

from .invariants import assert_invariant
from .scenario import (
    Scenario,
    generate_replication_scenario,
    generate_scenario,
    generate_upkeep_scenario,
)
from .simulation import JobReport, Simulation
from .tasks import TASKS_COUNTER, Lineage, get_part_block_id
from .upkeep_checks import verify_upkeep

_CONVERGENCE_TIMEOUT_SECONDS = 120.0
_PROGRESS_TIMEOUT_SECONDS = 30.0

type _Files = dict[str, int]  # Lengths by path or block id, in input order.


def run_random_scenario(
    seed: int, masters: Literal[1, 3, 5] | None = None, upkeep: bool = False
) -> Counter[str]:
    """Raise InvariantViolation if the master fails in the scenario that `seed` generates.

    With `masters`, the scenario tests metadata replication instead of jobs, and with `upkeep`,
    balancing and forgetting. Return the counts of the faults that took effect.
    """
    if masters:
        scenario = generate_replication_scenario(seed, masters)
    else:
        scenario = generate_upkeep_scenario(seed) if upkeep else generate_scenario(seed)
    simulation = Simulation(scenario, check_invariants=True)
    verify_simulation(simulation)
    return simulation.network.counts


def verify_scenario(scenario: Scenario) -> list[JobReport]:
    """Run `scenario`, whose faults must all be transient, with every check enabled."""
    return verify_simulation(Simulation(scenario, check_invariants=True))


def verify_simulation(simulation: Simulation) -> list[JobReport]:
    scenario, reports = simulation.scenario, simulation.run()
    healed_at = simulation.faults.last_fault_at + 1
    simulation.run_until(lambda: simulation.clock.now > healed_at)
    assert_invariant(
        simulation.run_until(
            lambda: (
                simulation.master.term
                and all(client.written_at > healed_at - 1 for client in simulation.clients)
            ),
            _PROGRESS_TIMEOUT_SECONDS,
        ),
        "the cluster makes progress after the last fault",
    )
    for client in simulation.clients:
        client.is_stopped = True
    job_count = len(simulation.state_machine.tracker.list_summaries("admin"))
    assert_invariant(job_count == scenario.jobs, "a retried submit starts its job once")
    for report in reports:
        _check_job(simulation, report)
        assert_invariant(
            not _has_only_failovers(scenario)
            or all(attempt.state != Attempt.SUPERSEDED for attempt in report.attempts),
            "a failover alone repeats no finished task",
        )
    assert_invariant(
        simulation.run_until(lambda: _has_converged(simulation), _CONVERGENCE_TIMEOUT_SECONDS),
        "eventually every block and the metadata have their replicas, and workers store no more",
    )
    if simulation.administrator:
        verify_upkeep(simulation)
    inodes = simulation.state_machine.store.inodes.by_id
    assert_invariant(
        {file_id for file_id, inode in inodes.items() if inode.reference_count}
        == {part.id for report in reports for part in report.status.result},
        "an ended job references no file other than its result",
    )
    return reports


def _has_only_failovers(scenario: Scenario) -> bool:
    return not (scenario.random or scenario.loss or scenario.partitions) and all(
        fault.target == MASTER and fault.action != "isolate" for fault in scenario.faults
    )


def _iterate_expected_stages(scenario: Scenario, reducers: int) -> Iterator[tuple[int, int, int]]:
    """Yield each stage's step, round and kind, independently of the master's planner."""
    round_count = min(scenario.rounds, scenario.converges_after or scenario.rounds)
    for step in range(scenario.steps):
        for round_number in range(1, round_count + 1):
            if scenario.partitioner == "range" and reducers > 1:
                yield step, round_number, Stage.SAMPLE
            yield step, round_number, Stage.WORK
    if round_count < scenario.rounds:
        yield scenario.steps - 1, round_count, Stage.EXPORT


def _check_job(simulation: Simulation, report: JobReport) -> None:
    """Follow the lineage of the committed attempts from the job's input to its output."""
    status, scenario, tasks = report.status, simulation.scenario, simulation.tasks
    assert_invariant(
        status.state == JobStatus.SUCCEEDED,
        f"the job succeeds after the last fault: {status.error or status.waiting_for}",
    )
    expected_stages = list(_iterate_expected_stages(scenario, tasks.reducers))
    assert_invariant(report.stage_count == len(expected_stages), "each stage runs once")
    parts = step_input = {file.path: file.length for file in simulation.inputs}
    boundaries: _Files = {}
    task_count = 0
    for number, stage in enumerate(expected_stages):
        _, round_number, kind = stage
        committed = [
            a for a in report.attempts if a.stage == number and a.state == Attempt.SUCCEEDED
        ]
        maps = [attempt for attempt in committed if attempt.kind == MAP]
        reduces = committed[len(maps) :]
        assert_invariant(
            {tasks.lineages[attempt.id].stage for attempt in committed} == {stage},
            f"stage {number} has the step, round and kind {stage}",
        )
        if kind != Stage.EXPORT and round_number == 1:
            step_input = parts
        is_reread = scenario.reread and kind != Stage.EXPORT and round_number > 1
        _check_map_inputs(
            [tasks.lineages[attempt.id] for attempt in maps],
            inputs=step_input if is_reread else parts,
            previous=parts if is_reread else {},
            boundaries=boundaries,
            is_sample=kind == Stage.SAMPLE,
        )
        reducer_count = tasks.reducers if kind == Stage.WORK else 0
        digest = tasks.compute_shuffle_digest(a.id for a in maps) if reducer_count else ""
        assert_invariant(
            [tasks.lineages[a.id].shuffle_digest for a in reduces] == [digest] * reducer_count,
            "every reduce read the committed output of every map",
        )
        written = {get_part_block_id(a): tasks.lineages[a.id].part_length for a in reduces or maps}
        parts, boundaries = (parts, written) if kind == Stage.SAMPLE else (written, {})
        if kind == Stage.WORK:
            task_count += len(committed)
    counters = Counters().add_messages(status.counters)
    assert_invariant(counters.get((USER, TASKS_COUNTER)) == task_count, "each task is counted once")
    assert_invariant(
        _list_output_block_ids(simulation, status) == list(parts),
        "the output consists of the committed parts of the last stage, in task order",
    )


def _check_map_inputs(
    lineages: list[Lineage], inputs: _Files, previous: _Files, boundaries: _Files, is_sample: bool
) -> None:
    offsets: _Files = {}
    for lineage in lineages:
        assert_invariant(lineage.previous == list(previous), "maps get the previous round's parts")
        assert_invariant(lineage.boundaries == list(boundaries), "maps get the committed sample")
        for name, start, end in lineage.ranges:
            assert_invariant(name in inputs, f"{name} is an input of the stage that read it")
            assert_invariant(is_sample or start == offsets.get(name, 0), "splits are contiguous")
            offsets[name] = end
    assert_invariant(is_sample or offsets == inputs, "the maps read the stage's whole input")


def _list_output_block_ids(simulation: Simulation, status: JobStatus) -> list[str]:
    inodes = simulation.state_machine.store.inodes
    if status.output:
        directory = (inodes.root.children or {})[status.output[1:]].children or {}
        files = [file for _, file in sorted(directory.items())]
    else:
        files = [inodes.by_id[part.id] for part in status.result]
    return [block.id for file in files for block in file.record.blocks]


def _is_metadata_replicated(simulation: Simulation) -> bool:
    scenario, term = simulation.scenario, simulation.master.term
    if not term:
        return False
    followers = term.leader.describe_followers(simulation.clock.now)
    expected = scenario.masters - 1 or min(scenario.metadata_replicas, scenario.workers)
    return [follower.is_in_sync for follower in followers] == [True] * expected


def _has_converged(simulation: Simulation) -> bool:
    workers = simulation.faults.workers_by_host.values()
    if not _is_metadata_replicated(simulation):
        return False
    for worker in workers:
        for block_id, is_valid in list(worker.blocks.items()):
            if not is_valid and block_id not in worker.known_corrupt:
                worker.read_block(block_id)  # Models the block scanner.
    replication = min(simulation.scenario.replication, len(workers))
    block_ids = simulation.state_machine.store.replicas.committed_blocks.keys()
    return all(
        not (w.running or w.jobs or w.copies)
        and all(w.blocks.values())
        and w.blocks.keys() <= block_ids
        for w in workers
    ) and all(sum(block_id in w.blocks for w in workers) == replication for block_id in block_ids)
