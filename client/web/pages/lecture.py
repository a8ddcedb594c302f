"""The lecture page: buttons that inject faults into workers, and a live map of the replicas."""

import contextlib
import dataclasses
import functools
import itertools
import logging
import threading
import time
from collections.abc import Iterable
from pathlib import Path

import grpc
from flask import Flask, current_app, g, render_template, request

from minimr.client.local.chaos import Chaos
from minimr.client.local.chaos_targets import Target, is_paused
from minimr.client.local.launcher import LocalClusterLauncher
from minimr.client.web.block_map import MAX_BLOCKS, BlockColumn, ReplicaHistory, list_blocks
from minimr.errors import InvalidArgumentError, MinimrError, PathError, PermissionDeniedError
from minimr.stubs.faults_pb2_grpc import FaultsStub
from minimr.stubs.store_pb2 import Empty
from minimr.util.fault_plan import Fault, FaultAction

from .base import blueprint

_ACTIONS: tuple[FaultAction, ...] = ("kill", "pause", "slow", "corrupt", "heal")
_FAULT_QUERY_TIMEOUT_SECONDS = 0.5
_MIN_COLUMNS = 6  # Otherwise a single block would be as wide as the page.


class _LectureState:
    def __init__(self, cluster_file: Path | None, is_persistent: bool) -> None:
        self._cluster_file = cluster_file
        self._is_persistent = is_persistent
        self.history = ReplicaHistory()
        self.action_lock = threading.Lock()  # Two clicks on Heal must start one worker.

    @functools.cached_property
    def chaos(self) -> Chaos:
        return Chaos(LocalClusterLauncher(self._cluster_file, self._is_persistent))


def configure_lecture(app: Flask, cluster_file: Path | None, is_persistent: bool) -> None:
    """Unless `is_persistent`, a worker that the page restarts exits with the gateway."""
    app.extensions["lecture"] = _LectureState(cluster_file, is_persistent)


@blueprint.app_template_global()
def may_inject_faults() -> bool:
    return bool("cluster" in g and g.cluster.is_superuser and g.cluster.config.allows_chaos)


def _get_authorized_state() -> _LectureState:
    # The gateway signals processes itself, so no check by the master protects them.
    if not g.cluster.is_superuser:
        raise PermissionDeniedError(
            f"The lecture page is only for the superuser, {g.cluster.settings.superuser}."
        )
    if not g.cluster.config.allows_chaos:
        raise PermissionDeniedError(
            "Fault injection is disabled. To enable it, set `chaos: true` in cluster.yaml and "
            "restart the cluster."
        )
    state: _LectureState = current_app.extensions["lecture"]
    return state


@blueprint.get("/lecture")
def show_lecture() -> str:
    state, status = _get_authorized_state(), g.cluster.status()
    targets, chaos_error = {}, None
    try:
        targets = _find_targets_by_worker_id(state)
    except InvalidArgumentError:
        chaos_error = "Faults can be injected only from a gateway on the master's machine."
    blocks, path_error = _list_requested_blocks(MAX_BLOCKS + 1)
    is_truncated, blocks = len(blocks) > MAX_BLOCKS, blocks[:MAX_BLOCKS]
    for worker_id, target in targets.items():  # The master does not know of these yet.
        corrupt_ids = state.chaos.corrupter.list_corrupt_block_ids(target)
        blocks = [
            dataclasses.replace(
                block,
                worker_ids=block.worker_ids - {worker_id},
                corrupt_worker_ids=block.corrupt_worker_ids | {worker_id},
            )
            if block.id in corrupt_ids
            else block
            for block in blocks
        ]
    return render_template(
        "lecture.html",
        status=status,
        actions={worker_id: _list_actions(target) for worker_id, target in targets.items()},
        all_actions=_ACTIONS,
        faults=_describe_faults(targets.values()),
        chaos_error=chaos_error,
        files=[(p, list(group)) for p, group in itertools.groupby(blocks, lambda b: b.path)],
        replica_states=state.history.classify_replicas(blocks, time.monotonic()),
        padding_column_count=max(_MIN_COLUMNS - len(blocks), 0),
        is_truncated=is_truncated,
        path_error=path_error,
    )


def _list_requested_blocks(limit: int) -> tuple[list[BlockColumn], MinimrError | None]:
    """Return the first blocks below the query's `path`, or the reason why there are none."""
    try:
        return list_blocks(g.cluster, request.args.get("path") or "/", limit), None
    except (PathError, InvalidArgumentError) as error:
        return [], error


def _find_targets_by_worker_id(state: _LectureState) -> dict[str, Target]:
    workers = state.chaos.find_targets().workers.values()
    return {target.worker_id: target for target in workers if target.worker_id}


def _list_actions(target: Target) -> tuple[FaultAction, ...]:
    if not target.directory:  # Its process and files are on another machine.
        return ("slow", "heal") if target.is_running else ()
    if not target.is_running:
        return ("heal",)
    return ("kill", "corrupt", "heal") if is_paused(target.process) else _ACTIONS


def _describe_faults(targets: Iterable[Target]) -> dict[str, list[str]]:
    """Return the faults in effect by worker id, including those of `minimr chaos`."""
    faults, calls = {}, {}
    for target in targets:
        if is_paused(target.process):
            faults[target.worker_id] = ["paused"]
        elif target.is_running and target.address:
            stub = FaultsStub(g.cluster.connection.channels.get_channel(target.address))
            calls[target.worker_id] = stub.Get.future(Empty(), timeout=_FAULT_QUERY_TIMEOUT_SECONDS)
    for worker_id, call in calls.items():
        with contextlib.suppress(grpc.RpcError):
            state = call.result()
            is_in_effect = {
                f"{state.slowdown:g} times slower": state.slowdown > 1,
                "isolated": state.is_isolated_from_master or state.is_isolated_from_peers,
                "disk full": state.is_disk_full,
            }
            faults[worker_id] = [name for name, is_set in is_in_effect.items() if is_set]
    return faults


@blueprint.post(f"/lecture/<worker_id>/<any({', '.join(_ACTIONS)}):action>")
def inject_fault(worker_id: str, action: FaultAction) -> tuple[str, int]:
    state = _get_authorized_state()
    with state.action_lock:
        if not (target := _find_targets_by_worker_id(state).get(worker_id)):
            raise InvalidArgumentError(f"The cluster no longer has a worker with id {worker_id}.")
        if action == "corrupt":
            blocks, _ = _list_requested_blocks(MAX_BLOCKS)
            state.chaos.corrupter.preferred_block_ids = {block.id for block in blocks}
        logging.getLogger("minimr").info(f"chaos {action} {target.name}, by {g.user}")
        state.chaos.inject_fault(Fault(action=action, target=target.name))
    return "", 204
