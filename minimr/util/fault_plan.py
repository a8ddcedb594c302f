"""Fault injection plans, for a real cluster (`minimr chaos run`) or the simulator."""

from collections.abc import Sequence
from random import Random
from typing import Annotated, Literal, get_args

import msgspec

from minimr.errors import InvalidArgumentError

from .units import Duration

FaultAction = Literal[
    "kill", "pause", "resume", "slow", "isolate", "heal", "corrupt", "fill-disk", "restart", "wipe"
]
MASTER, RANDOM, ALL = "master", "random", "all"
# Roles, which the executor resolves when the fault starts. `master` and `leader` are the same.
# A follower is a standby, or with one master a worker that holds a metadata replica.
LEADER, FOLLOWER = "leader", "follower"
MASTER_ACTIONS = ("kill", "pause", "resume", "isolate", "heal", "restart", "wipe")
MAX_FAULTS = 100_000
MAX_SLOWDOWN = 1000

_FaultCount = Annotated[int, msgspec.Meta(ge=1, le=MAX_FAULTS)]


class Fault(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """One action applied to `target`, `at` seconds after the plan starts."""

    at: Duration = Duration(0)
    action: FaultAction = msgspec.field(name="do")
    target: str = RANDOM
    count: _FaultCount = 1  # The number of workers, if `target` is "random".
    factor: Annotated[float, msgspec.Meta(ge=1, le=MAX_SLOWDOWN)] = 10.0  # For `slow`.
    peers_only: bool = False  # For `isolate`.
    duration: Duration = msgspec.field(default=Duration(0), name="for")  # Until `heal`, if not 0.


class RandomFaults(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The parameters from which a plan generates `count` random faults."""

    count: _FaultCount = 10
    every: Duration = Duration(3)  # The mean interval. `duration` is a mean too.
    duration: Duration = msgspec.field(default=Duration(3), name="for")
    actions: Annotated[list[FaultAction], msgspec.Meta(min_length=1)] = msgspec.field(
        name="do",
        default_factory=lambda: [
            action for action in get_args(FaultAction) if action not in ("resume", "heal", "wipe")
        ],
    )
    spare_master: bool = False


class FaultPlan(msgspec.Struct, kw_only=True):
    """The content of a plan file: explicit faults, random faults and their seed."""

    seed: int = 0
    faults: list[Fault] = []
    random: RandomFaults | None = None

    def build_schedule(self, workers: Sequence[str], master_count: int = 1) -> list[Fault]:
        """Return all faults and their `heal` actions, sorted by time, with targets resolved.

        The roles `master` and `follower` remain. Healing a role heals the daemon that the oldest
        unhealed fault on that role selected.
        """
        rng = Random(self.seed)
        schedule = []
        for fault in [*self.faults, *self._generate_random_faults(rng, len(workers))]:
            for target in resolve_targets(fault, workers, rng, master_count):
                schedule.append(msgspec.structs.replace(fault, target=target))
                if fault.duration:
                    schedule.append(
                        Fault(at=Duration(fault.at + fault.duration), action="heal", target=target)
                    )
        return sorted(schedule, key=lambda fault: fault.at)

    def _generate_random_faults(self, rng: Random, worker_count: int) -> list[Fault]:
        if not self.random:
            return []
        faults, at = [], 0.0
        for _ in range(self.random.count):
            at += self.random.every * rng.uniform(0.2, 1.8)
            action = rng.choice(self.random.actions)
            may_target_master = action in MASTER_ACTIONS and not self.random.spare_master
            targets_master = may_target_master and rng.random() < max(0.25, 1 / (worker_count + 1))
            faults.append(
                Fault(
                    at=Duration(at),
                    action=action,
                    target=MASTER if targets_master else RANDOM,
                    peers_only=action == "isolate" and not targets_master and rng.random() < 0.3,
                    duration=Duration(self.random.duration * rng.uniform(0.2, 1.8)),
                )
            )
        return faults


def list_master_names(master_count: int) -> list[str]:
    """Return the targets that select each master, in the order of `master` in cluster.yaml."""
    return [f"{MASTER}-{number}" for number in range(1, master_count + 1)]


def resolve_targets(
    fault: Fault, workers: Sequence[str], rng: Random, master_count: int = 1
) -> list[str]:
    """Return the workers, masters (`master-1`, ...) or role that `fault.target` selects."""
    target = MASTER if fault.target == LEADER else fault.target
    masters = list_master_names(master_count)
    if target == RANDOM and fault.count <= len(workers):
        return rng.sample(workers, fault.count)
    if target == RANDOM:
        raise InvalidArgumentError(
            f"Cannot select {fault.count} random workers: the cluster has only {len(workers)}."
        )
    if target == ALL and fault.action == "wipe":
        raise InvalidArgumentError(
            "The action `wipe` on `all` would delete every copy of the data. Name one daemon."
        )
    if target == ALL and fault.action in MASTER_ACTIONS:
        return [*(masters if master_count > 1 else [MASTER]), *workers]
    if target == ALL:
        return list(workers)
    if target in workers:
        return [target]
    if target not in (MASTER, FOLLOWER, *masters):
        names = ", ".join([*masters, *workers[:5]]) + (", ..." if len(workers) > 5 else "")
        raise InvalidArgumentError(
            f"Unknown target `{target}`. Use master, follower, random, all, or one of {names}."
        )
    if fault.action not in MASTER_ACTIONS:
        raise InvalidArgumentError(
            f"The action `{fault.action}` applies only to workers. "
            f"The target `{target}` supports: {', '.join(MASTER_ACTIONS)}."
        )
    return [target]
