"""Injects faults into a cluster on this machine, and reverts them.

Each action takes a daemon's name, `master` (or `leader`), `follower`, `random` or `all`, and
returns the names of the affected daemons.
"""

import contextlib
import os
import random
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import grpc
import msgspec
import psutil

from minimr.errors import InvalidArgumentError
from minimr.rpc import MASTER_SERVER_NAME, WORKER_SERVER_NAME
from minimr.rpc.credentials import read_credentials
from minimr.rpc.errors import decode_error
from minimr.rpc.retry import RetryPolicy
from minimr.rpc.transport import ChannelPool
from minimr.stubs.faults_pb2 import FaultState
from minimr.stubs.faults_pb2_grpc import FaultsStub
from minimr.util import pidfile, yaml_files
from minimr.util.fault_plan import ALL, FOLLOWER, MASTER, RANDOM, Fault, FaultPlan, resolve_targets

from . import chaos_wipe
from .chaos_corruption import FileCorrupter
from .chaos_targets import ClusterTargets, Target, find_targets, is_paused
from .launcher import LocalClusterLauncher

_NO_FAULTS = FaultState(
    slowdown=1, is_isolated_from_master=False, is_isolated_from_peers=False, is_disk_full=False
)
_ACTIONS_ON_STOPPED = ("heal", "restart", "corrupt", "wipe")
# The wait for an election, for a follower to catch up, or for a master to change its role.
_ROLE_POLICY = RetryPolicy(timeout_seconds=10, initial_delay_seconds=0.05, max_delay_seconds=0.25)


class TargetNotRunningError(InvalidArgumentError):
    """The fault cannot be applied in the target's current state."""


class Chaos:
    def __init__(self, launcher: LocalClusterLauncher) -> None:
        self.launcher = launcher
        self._random = random.Random()
        self.corrupter = FileCorrupter(self._random)

    def kill(self, target: str) -> list[str]:
        """Kill the target's process without a graceful shutdown."""
        return self.inject_fault(Fault(action="kill", target=target))

    def restart(self, target: str) -> list[str]:
        """Kill the target if it is running, and start it on the same data directory."""
        return self.inject_fault(Fault(action="restart", target=target))

    def pause(self, target: str) -> list[str]:
        """Suspend the target and its task processes."""
        return self.inject_fault(Fault(action="pause", target=target))

    def resume(self, target: str) -> list[str]:
        """Resume a paused target."""
        return self.inject_fault(Fault(action="resume", target=target))

    def slow(self, target: str, factor: float = 10) -> list[str]:
        """Throttle a worker's tasks by suspending them periodically."""
        return self.inject_fault(Fault(action="slow", target=target, factor=factor))

    def isolate(self, target: str, peers_only: bool = False) -> list[str]:
        """Partition a worker from all, a master from the others, or a single one from workers."""
        return self.inject_fault(Fault(action="isolate", target=target, peers_only=peers_only))

    def fill_disk(self, target: str) -> list[str]:
        """Simulate a full disk on a worker, without writing data."""
        return self.inject_fault(Fault(action="fill-disk", target=target))

    def corrupt(self, target: str) -> list[str]:
        """Flip a byte in a worker's map outputs, and in one block that has another replica."""
        return self.inject_fault(Fault(action="corrupt", target=target))

    def wipe(self, target: str, force: bool = False) -> list[str]:
        """Kill the target and delete its data, unless that has the last copy of something."""
        return self.inject_fault(Fault(action="wipe", target=target), force)

    def heal(self, target: str = ALL) -> list[str]:
        """Revert all faults except corruption, which the cluster repairs itself."""
        return self.inject_fault(Fault(action="heal", target=target))

    def run_plan(
        self,
        plan: str | os.PathLike[str] | Mapping[str, Any],
        on_fault: Callable[[Fault], object] = lambda fault: None,
        on_skip: Callable[[Fault, str], object] = lambda fault, reason: None,
    ) -> None:
        """Run a plan.yaml, or a dict of its options. On KeyboardInterrupt, heal all targets.

        Faults may overlap, so a fault whose target is down is skipped and passed to `on_skip`.
        Raise TargetNotRunningError if every fault was skipped.
        """
        options = plan if isinstance(plan, Mapping) else yaml_files.read_mapping(Path(plan))
        origin = "The plan" if isinstance(plan, Mapping) else str(plan)
        fault_plan = yaml_files.convert_to_struct(options, FaultPlan, origin)
        targets = self.find_targets()
        schedule = fault_plan.build_schedule(list(targets.workers), len(targets.masters))
        if not schedule:
            raise InvalidArgumentError(f"{origin} has no faults. Add `faults:` or `random:`.")
        start_time = time.monotonic()
        skip_reason, has_effect = "", False
        unhealed_by_role: defaultdict[str, list[str]] = defaultdict(list)
        try:
            for fault in schedule:
                time.sleep(max(0, start_time + fault.at - time.monotonic()))
                try:
                    self._inject_planned_fault(fault, unhealed_by_role[fault.target])
                except TargetNotRunningError as error:
                    on_skip(fault, skip_reason := str(error))
                else:
                    has_effect |= fault.action != "heal"
                    on_fault(fault)
        except KeyboardInterrupt:
            self.heal()
            raise
        if skip_reason and not has_effect:
            raise TargetNotRunningError(f"{origin} caused no fault. {skip_reason}")

    def _inject_planned_fault(self, fault: Fault, unhealed: list[str]) -> None:
        """`unhealed` has the daemons that earlier faults on this role selected, oldest first."""
        if fault.target not in (MASTER, FOLLOWER):
            self.inject_fault(fault)
        elif fault.action == "heal" and unhealed:
            self.inject_fault(msgspec.structs.replace(fault, target=unhealed.pop(0)))
        else:
            names = self.inject_fault(fault)
            if fault.action not in ("heal", "resume"):
                unhealed += names

    def find_targets(self) -> ClusterTargets:
        """Return a snapshot of the daemons. Raise if faults cannot be injected from here."""
        if not self.launcher.config.allows_chaos:
            raise InvalidArgumentError(
                "Fault injection is disabled. To enable it, set `chaos: true` in "
                f"{self.launcher.cluster_file} and restart the cluster."
            )
        if not self.launcher.get_directory(MASTER).exists():
            raise InvalidArgumentError(
                f"There is no cluster in {self.launcher.config.data_dir}. Start one with "
                "`minimr up`."
            )
        return find_targets(self.launcher)

    def inject_fault(self, fault: Fault, force: bool = False) -> list[str]:
        """Apply `fault` and return its targets' names. Raise if there is none, or if any fails.

        With `force`, `wipe` deletes even the last copy of the metadata or of a block.
        """
        targets = self.find_targets()
        candidates = list(targets.workers)
        if fault.target == RANDOM and fault.action not in ("heal", "restart"):
            candidates = [name for name in candidates if targets.workers[name].is_running]
        names = resolve_targets(fault, candidates, self._random, len(targets.masters))
        if len(targets.masters) == 1 and names == ["master-1"]:
            names = [MASTER]
        if names in ([MASTER], [FOLLOWER]) and names[0] not in targets.by_name:
            targets, names = self._resolve_role(names[0], fault.action, targets)
        selected = [targets.by_name[name] for name in names]
        if fault.target == ALL and fault.action not in _ACTIONS_ON_STOPPED:
            selected = [target for target in selected if target.is_running]
        if fault.peers_only and MASTER in targets.masters:
            if fault.target != ALL and names == [MASTER]:
                raise InvalidArgumentError(
                    "`peers_only` applies only to workers: the master has no peers."
                )
            selected = [target for target in selected if not target.is_master]
        if not selected:
            raise TargetNotRunningError(f"`{fault.action} {fault.target}` has no running target.")
        starts_recovery = fault.action in ("heal", "restart") and any(
            target.name == MASTER and chaos_wipe.is_wiped(target) for target in selected
        )
        _apply_to_targets(lambda target: self._apply_fault(fault, target, targets, force), selected)
        retry = _ROLE_POLICY.start_timer()
        # A recovery can wait for an absent worker indefinitely. `minimr status` then reports it.
        while starts_recovery and not (self.launcher.find_leader() or retry.is_expired):
            retry.sleep()
        return [target.name for target in selected]

    def _resolve_role(
        self, role: str, action: str, targets: ClusterTargets
    ) -> tuple[ClusterTargets, list[str]]:
        """Return a current snapshot, and the daemons in it that `action` on `role` applies to.

        A daemon loses its role through a fault, so an action that reverts one ignores who has it.
        """
        eligible = targets.list_eligible(role)
        if action == "heal":
            return targets, [
                target.name for target in eligible if target.is_running or target.directory
            ]
        if action == "resume":
            return targets, [target.name for target in eligible if is_paused(target.process)]
        if action == "restart" and (
            stopped := [t.name for t in eligible if t.directory and not t.process]
        ):
            return targets, stopped
        retry = _ROLE_POLICY.start_timer()
        while not (holders := targets.list_holders(role)):
            active = [
                m for m in targets.masters.values() if m.is_running and not is_paused(m.process)
            ]
            if retry.is_expired or len(active) <= len(targets.masters) // 2:
                description = "leader" if role == MASTER else "follower that is in sync"
                raise TargetNotRunningError(
                    f"The cluster has no {description}. Name a daemon, or run `minimr chaos heal`."
                )
            retry.sleep()
            targets = self.find_targets()
        return targets, [self._random.choice(holders).name]

    def _apply_fault(
        self, fault: Fault, target: Target, targets: ClusterTargets, force: bool
    ) -> None:
        name, workers = target.name, targets.workers
        if not target.is_running and fault.action not in _ACTIONS_ON_STOPPED:
            raise TargetNotRunningError(
                f"{name} is not running. Start it with `minimr chaos restart {name}`."
            )
        if not target.directory and fault.action not in ("slow", "fill-disk", "isolate", "heal"):
            raise InvalidArgumentError(
                f"`{fault.action}` needs the process or files of {name}, which are not local."
            )
        processes = target.list_processes()
        running_workers = [worker for worker in workers.values() if worker.is_running]
        match fault.action:
            case "kill":
                _kill_daemon(processes)
            case "restart":
                _kill_daemon(processes)
                self._start_daemon(target)
            case "wipe":
                self._wipe_daemon(target, targets, force)
            case "pause":
                pidfile.apply_to_processes(psutil.Process.suspend, processes)
            case "resume":
                pidfile.apply_to_processes(psutil.Process.resume, processes)
            case "slow":
                self._set_fault_state(target, FaultState(slowdown=fault.factor))
            case "fill-disk":
                self._set_fault_state(target, FaultState(is_disk_full=True))
            case "isolate" if name == MASTER:
                if not running_workers:
                    raise TargetNotRunningError(
                        "The master has no running worker to be isolated from."
                    )
                isolation = FaultState(is_isolated_from_master=True)
                _apply_to_targets(
                    lambda worker: self._set_fault_state(worker, isolation), running_workers
                )
            case "isolate":
                isolation = FaultState(
                    is_isolated_from_peers=True, is_isolated_from_master=not fault.peers_only
                )
                self._set_fault_state(target, isolation)
            case "corrupt":
                if not self.corrupter.corrupt_files(target, workers.values()):
                    raise TargetNotRunningError(
                        f"{name} has no map output, and no block with another replica too."
                    )
            case "heal":
                pidfile.apply_to_processes(psutil.Process.resume, processes)
                if target.directory and not target.process:
                    self._start_daemon(target)
                elif name != MASTER:
                    self._set_fault_state(target, _NO_FAULTS, was_resumed=True)
                if name == MASTER:
                    for worker in workers.values():
                        # A paused or stopped worker is reconnected when it is healed itself.
                        with contextlib.suppress(TargetNotRunningError):
                            self._set_fault_state(worker, FaultState(is_isolated_from_master=False))

    def _start_daemon(self, target: Target) -> None:
        assert target.directory
        # One of several masters catches up from the others by itself.
        options = ["--recover"] if target.name == MASTER and chaos_wipe.is_wiped(target) else []
        name = target.directory.name if target.is_master else target.name
        self.launcher.restart_daemon(name, target.directory, options)

    def _wipe_daemon(self, target: Target, targets: ClusterTargets, force: bool) -> None:
        assert target.directory
        chaos_wipe.check_own_directory(self.launcher, target)
        if not force and (data := chaos_wipe.describe_data_loss(targets, target)):
            raise TargetNotRunningError(
                f"{target.name} may hold {data}. Wait until the cluster has replicated it, or "
                "pass --force (in Python, force=True) to lose it."
            )
        for process in target.list_processes():  # A surviving task could still write there.
            _kill_daemon([process])
        chaos_wipe.erase_directory(target.directory)

    def _set_fault_state(
        self, target: Target, state: FaultState, was_resumed: bool = False
    ) -> None:
        name, config = target.name, self.launcher.config
        if not target.address or (not was_resumed and is_paused(target.process)):
            raise TargetNotRunningError(
                f"{name} is paused or not running. Try `minimr chaos heal {name}`."
            )
        server_name = MASTER_SERVER_NAME if target.is_master else WORKER_SERVER_NAME
        retry = _ROLE_POLICY.start_timer()
        while True:
            with contextlib.closing(ChannelPool(read_credentials(config.key_file))) as channels:
                stub = FaultsStub(channels.get_channel(target.address, server_name))
                try:
                    stub.Set(state, timeout=10)
                    return
                except grpc.RpcError as error:
                    if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                        raise InvalidArgumentError(
                            f"{name} was started without `chaos: true`."
                        ) from None
                    if server_error := decode_error(error):
                        raise server_error from None
            # A master closes its port briefly when its role changes.
            if not target.is_master or retry.is_expired:
                raise TargetNotRunningError(f"{name} does not respond at {target.address}.")
            retry.sleep()


def _apply_to_targets(action: Callable[[Target], None], targets: list[Target]) -> None:
    """Apply `action` to every target, even after an error, and then raise the combined errors."""
    errors = []
    for target in targets:
        try:
            action(target)
        except InvalidArgumentError as error:
            errors.append(error)
    if errors:
        error_class = (
            TargetNotRunningError
            if all(isinstance(error, TargetNotRunningError) for error in errors)
            else InvalidArgumentError
        )
        raise error_class(" ".join(map(str, errors)))


def _kill_daemon(processes: list[psutil.Process]) -> None:
    """Kill only the daemon, `processes[0]`. Its task processes must detect that and exit."""
    pidfile.apply_to_processes(psutil.Process.kill, processes[:1])
    pidfile.apply_to_processes(psutil.Process.resume, processes[1:])
    while any(map(pidfile.is_alive, processes[:1])):
        time.sleep(0.005)
