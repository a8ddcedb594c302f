"""The keys of scenario.yaml: a cluster, its jobs and its faults."""

import random
from typing import Annotated, Literal

import msgspec

from minimr.job.spec import MAX_REDUCERS
from minimr.util.fault_plan import (
    FOLLOWER,
    MASTER,
    RANDOM,
    Fault,
    FaultAction,
    FaultPlan,
    RandomFaults,
    list_master_names,
)
from minimr.util.units import GIB, MIB, Duration, Size

Probability = Annotated[float, msgspec.Meta(ge=0, le=0.9)]
RoundCount = Annotated[int, msgspec.Meta(ge=1, le=100)]
MAX_BLOCKS = 1_000_000


class Partition(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """Blocks the messages from one master to another, in that direction only."""

    at: Duration = Duration(0)
    source: str = msgspec.field(name="from")
    target: str = msgspec.field(name="to")
    duration: Duration = msgspec.field(name="for")
    requests_only: bool = False  # Whether responses still pass, as through a stateful firewall.


class Scenario(FaultPlan, kw_only=True):
    masters: Literal[1, 3, 5] = 1
    metadata_replicas: Annotated[int, msgspec.Meta(ge=0, le=4)] = 2  # With one master.
    log_size: Size = Size(32 * MIB)  # A follower that is further behind needs a snapshot.
    workers: Annotated[int, msgspec.Meta(ge=1, le=20_000)] = 10
    slots: Annotated[int, msgspec.Meta(ge=1, le=64)] = 2
    replication: Annotated[int, msgspec.Meta(ge=1, le=10)] = 3
    block_size: Size = Size(32 * MIB)  # Also the split size.
    worker_timeout: Duration = Duration(5)
    heal_after: Duration = Duration(30)

    workers_per_host: Annotated[int, msgspec.Meta(ge=1, le=20_000)] = 1
    empty_workers: Annotated[int, msgspec.Meta(ge=0)] = 0  # The last ones get none of the input.
    balance_bandwidth: Size = Size(0)  # If above 0, an administrator keeps balancing.
    forgets_workers: bool = False  # Whether an administrator keeps forgetting the dead ones.

    # Each client keeps replacing and reading one file.
    clients: Annotated[int, msgspec.Meta(ge=0, le=100)] = 0
    # Each job has a different user and the same input.
    jobs: Annotated[int, msgspec.Meta(ge=0, le=100)] = 1
    input: Size = Size(10 * GIB)
    # Default: one per worker.
    reducers: Annotated[int, msgspec.Meta(ge=0, le=MAX_REDUCERS)] | None = None
    speculation: bool = True
    # Map output bytes per input byte.
    shuffle_ratio: Annotated[float, msgspec.Meta(ge=0, le=100)] = 0.5
    random_mapper: bool = False  # Whether each attempt of a map produces different output.

    steps: Annotated[int, msgspec.Meta(ge=1, le=10)] = 1
    rounds: RoundCount = 1  # `repeat.times` of every step.
    converges_after: RoundCount | None = None  # The round in which `until_zero` ends a step.
    reread: bool = False  # `repeat.reread`: every round reads the step's input.
    partitioner: Literal["hash", "range"] = "hash"  # "range" adds a sampling stage to each round.

    # Bytes per second: `task_rate` per task, the others per worker.
    task_rate: Size = Size(25 * MIB)
    disk_rate: Size = Size(200 * MIB)
    network_rate: Size = Size(110 * MIB)
    delay: Duration = Duration(0.001)  # Mean message latency.
    # Message loss probability. A lost RPC is retried; a stream stalls or closes.
    loss: Probability = 0.0
    duplication: Probability = 0.0  # Of a replication or vote request, up to 2 s later.
    partitions: list[Partition] = msgspec.field(default_factory=list)
    partitions_reset: bool = False  # Whether a blocked replication call fails at once, or hangs.
    # The probability that the leader restarts during a commit, until the last fault.
    commit_crashes: Probability = 0.0
    old_master_returns: bool = False  # With the disk that was wiped, after `--recover`.

    def __post_init__(self) -> None:
        if not (self.block_size and self.task_rate and self.disk_rate and self.network_rate):
            raise ValueError(
                "`block_size`, `task_rate`, `disk_rate` and `network_rate` must be above 0"
            )
        if self.input // self.block_size > MAX_BLOCKS:
            raise ValueError(f"`input` is limited to {MAX_BLOCKS:,} blocks. Raise `block_size`")
        if self.worker_timeout < 0.5:
            raise ValueError("`worker_timeout` must be at least 500ms")
        if self.empty_workers >= self.workers:
            raise ValueError(f"`empty_workers` must be below `workers`, which is {self.workers}")
        names = list_master_names(self.masters)
        for partition in self.partitions:
            if len({partition.source, partition.target} & set(names)) < 2:
                raise ValueError(
                    f"`from` and `to` of a partition must be two different masters of "
                    f"{', '.join(names)}, not {partition.source} and {partition.target}"
                )


def generate_scenario(seed: int) -> Scenario:
    """Generate a scenario with 1 to 6 workers and 1 to 12 random faults from `seed`."""
    rng = random.Random(f"scenario {seed}")
    scenario = Scenario(
        seed=seed,
        workers=rng.randint(1, 6),
        slots=rng.randint(1, 2),
        replication=rng.randint(1, 3),
        block_size=Size(16 * MIB),
        worker_timeout=Duration(2),
        heal_after=Duration(rng.choice([0.5, 3])),
        jobs=rng.randint(1, 2),
        input=Size(rng.randint(1, 200) * MIB),
        reducers=rng.choice([0, 1, 3, 7]),
        speculation=rng.random() < 0.8,
        shuffle_ratio=1.0,
        random_mapper=rng.random() < 0.5,
        delay=Duration(rng.choice([0.001, 0.05])),
        loss=rng.choice([0, 0.01, 0.1]),
        random=RandomFaults(
            count=rng.randint(1, 12),
            every=Duration(rng.choice([0.2, 1])),
            duration=Duration(rng.choice([0.5, 3])),
        ),
    )
    if rng.random() < 0.5:
        scenario.input = Size(scenario.input // 5)  # Short stages, so that faults hit later ones.
        scenario.steps = rng.randint(1, 2)
        scenario.rounds = rng.randint(1, 3)
        scenario.converges_after = rng.choice([None, 1, 2])
        scenario.reread = rng.random() < 0.5
        scenario.partitioner = "range" if rng.random() < 0.5 else "hash"
    scenario.masters = 3 if rng.random() < 0.2 else 1
    return scenario


def generate_upkeep_scenario(seed: int) -> Scenario:
    """Generate a scenario of balancing and forgetting. One in five has no faults."""
    rng = random.Random(f"upkeep {seed}")
    workers = rng.randint(2, 6)
    scenario = Scenario(
        seed=seed,
        masters=3 if rng.random() < 0.25 else 1,
        workers=workers,
        workers_per_host=rng.choice([1, 2, 3]),
        empty_workers=rng.randint(1, workers // 2),
        slots=1,
        replication=rng.randint(1, min(3, workers)),
        block_size=Size(4 * MIB),
        worker_timeout=Duration(2),
        heal_after=Duration(rng.choice([0.5, 3])),
        balance_bandwidth=Size(rng.choice([16, 64, 1024]) * MIB),
        forgets_workers=rng.random() < 0.7,
        clients=rng.randint(0, 1),
        jobs=rng.randint(0, 1),
        input=Size(rng.randint(1, 120) * MIB),
        reducers=rng.choice([0, 2]),
        network_rate=Size(rng.choice([8, 110]) * MIB),  # When slow, most faults hit a move.
        delay=Duration(rng.choice([0.001, 0.05])),
    )
    if rng.random() < 0.8:
        scenario.loss = rng.choice([0, 0, 0.01, 0.1])
        scenario.random = RandomFaults(
            count=rng.randint(1, 8),
            every=Duration(rng.choice([0.2, 1])),
            duration=Duration(rng.choice([0.5, 3])),
        )
        scenario.random.actions += ["kill", "wipe"]
    return scenario


def generate_replication_scenario(seed: int, masters: Literal[1, 3, 5]) -> Scenario:
    """Generate a scenario with a client, at most one tiny job, and 2 to 11 transient faults.

    One in eight has a job and nothing but failovers, after which no task may run again.
    """
    rng = random.Random(f"replication {masters} {seed}")
    is_failover_only = rng.random() < 0.125
    scenario = Scenario(
        seed=seed,
        masters=masters,
        metadata_replicas=rng.choice([1, 2, 2, 3]),
        log_size=Size(rng.choice([4000, MIB])),
        workers=rng.randint(2, 4 if masters == 1 else 3),
        slots=1,
        replication=rng.randint(2, 3),
        block_size=Size(16 * MIB),
        worker_timeout=Duration(2),
        heal_after=Duration(0.5),
        clients=1,
        jobs=int(is_failover_only or rng.random() < 0.1),
        input=Size(48 * MIB),
        reducers=1,
        delay=Duration(rng.choice([0.001, 0.001, 0.02])),
        duplication=rng.choice([0, 0.05]),
        commit_crashes=rng.choice([0, 0, 0.05, 0.3]),
        partitions_reset=rng.random() < 0.4,
        old_master_returns=not is_failover_only and rng.random() < 0.7,
        loss=0 if is_failover_only else rng.choice([0, 0, 0.02, 0.1]),
    )
    names = list_master_names(masters)
    actions: list[FaultAction] = ["kill", "restart", "pause", "wipe", "wipe"]
    targets = [MASTER]
    if not is_failover_only:
        actions += ["isolate", "isolate", "pause"]
        targets += [MASTER, FOLLOWER, FOLLOWER, RANDOM, *names[1:2]]
    at = 0.0
    for _ in range(rng.randint(2, 8)):
        at += rng.choice([0.05, 0.5, 2]) * rng.random()
        duration = Duration(rng.choice([0.5, 2, 4]) * rng.uniform(0.2, 1))
        if masters > 1 and not is_failover_only and rng.random() < 0.25:
            source, requests_only = rng.choice(names), rng.random() < 0.5
            others = [name for name in names if name != source]
            scenario.partitions += [
                Partition(
                    at=Duration(at),
                    source=source,
                    target=target,
                    duration=duration,
                    requests_only=requests_only,
                )
                for target in rng.sample(others, rng.randint(1, len(others)))
            ]
            continue
        fault = Fault(
            at=Duration(at),
            action=rng.choice(actions),
            target=rng.choice(targets),
            peers_only=masters > 1 and rng.random() < 0.5,
            duration=duration,
        )
        if masters == 1 and fault.target == RANDOM and rng.random() < 0.3:
            fault.action = "fill-disk"
        scenario.faults.append(fault)
    if not is_failover_only and rng.random() < 0.2:
        scenario.faults += _generate_stale_replica_faults(rng, masters, rng.uniform(0, at))
    elif not is_failover_only and masters > 1 and rng.random() < 0.25:
        # Long enough for a successor to acknowledge a write that the old leader lacks.
        action: FaultAction = "pause" if rng.random() < 0.5 else "isolate"
        start, duration = Duration(rng.uniform(0, at)), Duration(rng.uniform(3, 6))
        scenario.faults.append(Fault(at=start, action=action, target=MASTER, duration=duration))
    return scenario


def _generate_stale_replica_faults(rng: random.Random, masters: int, at: float) -> list[Fault]:
    """Return faults after which a follower that has missed commits is the first one available."""
    stale, current = ("worker-1", "worker-2") if masters == 1 else (FOLLOWER, MASTER)
    wiped = MASTER if masters == 1 else FOLLOWER
    actions: list[FaultAction] = ["kill", "pause", "isolate"]
    seconds = rng.uniform(1.5, 3)
    end = Duration(at + seconds - rng.uniform(0, 0.1))
    return [
        Fault(
            at=Duration(at), action=rng.choice(actions), target=stale, duration=Duration(seconds)
        ),
        Fault(at=end, action="wipe", target=wiped, duration=Duration(rng.uniform(0.1, 0.6))),
        Fault(at=end, action=rng.choice(actions), target=current, duration=Duration(2.5)),
    ]
