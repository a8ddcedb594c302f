"""`/metrics`: the state of the cluster, in Prometheus's formats."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from flask import Blueprint, Response, g, request
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from werkzeug.exceptions import Unauthorized

from minimr.client.api.cluster_status import ClusterStatus, WorkerStatus
from minimr.client.api.job_filter import DISPLAY_STATES
from minimr.client.api.status import JobStatus
from minimr.errors import MasterUnreachableError, MinimrError, PermissionDeniedError

blueprint = Blueprint("metrics", __name__)

_WORKER_STATES = ("live", "unhealthy", "draining", "drained", "dead")
_WORKER_GAUGES: dict[str, tuple[str, Callable[[WorkerStatus], int]]] = {
    "slots": ("Task slots.", lambda w: w.slots),
    "running_attempts": ("Slots in use.", lambda w: w.running),
    "replicas": ("Block replicas.", lambda w: w.blocks),
    "used_bytes": ("Size of the block files.", lambda w: w.used_bytes),
    "available_bytes": ("Free disk space above min_free_space.", lambda w: w.available_bytes),
    "capacity_bytes": ("Size of the disk.", lambda w: w.capacity_bytes),
}


def get_bearer_token() -> str:
    header = request.authorization
    return header.token if header and header.type == "bearer" and header.token else ""


@blueprint.get("/metrics")
def export_metrics() -> Response:
    status, jobs = g.cluster.status(), g.cluster.jobs()
    return _encode_metrics(
        [
            _build_master_up(True),
            *_generate_master_metrics(status),
            *_generate_worker_metrics(status),
            *_generate_store_metrics(status),
            _build_job_counts(jobs),
        ]
    )


@blueprint.errorhandler(MinimrError)
def export_failure(error: MinimrError) -> Response:
    # A successful scrape lets an alert distinguish a lost master from a lost gateway.
    if isinstance(error, MasterUnreachableError):
        return _encode_metrics([_build_master_up(False)])
    status_code = 403 if isinstance(error, PermissionDeniedError) else 503
    return Response(f"{error}\n", status_code, mimetype="text/plain")


@blueprint.errorhandler(Unauthorized)
def request_token(_: Unauthorized) -> Response:
    message = "Send the output of `minimr ui --token` as a bearer token, to 127.0.0.1.\n"
    return Response(message, 401, {"WWW-Authenticate": "Bearer"}, "text/plain")


def _build_master_up(is_up: bool) -> Metric:
    return GaugeMetricFamily("minimr_master_up", "Whether a master answers.", int(is_up))


def _generate_master_metrics(status: ClusterStatus) -> Iterator[Metric]:
    leader = {(status.master.address, status.master.version): 1}
    yield _build_gauge("master_info", "The leader.", ["address", "version"], leader)
    yield GaugeMetricFamily(
        "minimr_master_term", "Increases with each election, restart or recovery.", status.term
    )
    followers = [*status.masters[1:], *status.metadata_replicas]
    yield _count_by_state(
        "metadata_replicas",
        "Copies of the metadata besides the leader's.",
        ("in_sync", "behind", "down"),
        (follower.state.replace(" ", "_") for follower in followers),
    )


def _generate_worker_metrics(status: ClusterStatus) -> Iterator[Metric]:
    states = (worker.state for worker in status.workers)
    yield _count_by_state("workers", "Registered workers.", _WORKER_STATES, states)
    labels = ["worker", "id"]  # Names need not be unique.
    usable_ids = {worker.id for worker in status.usable_workers}
    is_up = {(w.name, w.id): int(w.id in usable_ids) for w in status.workers}
    yield _build_gauge("worker_up", "0 if the worker is dead or unhealthy.", labels, is_up)
    for name, (description, get_value) in _WORKER_GAUGES.items():
        values = {(w.name, w.id): get_value(w) for w in status.workers if w.state != "dead"}
        yield _build_gauge(f"worker_{name}", description, labels, values)


def _generate_store_metrics(status: ClusterStatus) -> Iterator[Metric]:
    store = status.store
    for name, description, value in (
        ("blocks", "Blocks of all files.", store.blocks),
        ("missing_blocks", "No live worker has a valid replica.", store.missing),
        ("under_replicated_blocks", "Blocks with too few replicas.", store.under_replicated),
        ("over_replicated_blocks", "Blocks with too many replicas.", store.over_replicated),
        ("corrupt_blocks", "Blocks with at least one corrupt replica.", store.with_damaged),
        ("copying_blocks", "Blocks that are being copied.", store.being_copied),
    ):
        yield GaugeMetricFamily(f"minimr_{name}", description, value)
    yield CounterMetricFamily(
        "minimr_replicas_copied", "Replicas copied since the master started.", store.copies_made
    )


def _build_job_counts(jobs: Iterable[JobStatus]) -> Metric:
    states = (job.display_state for job in jobs)
    return _count_by_state("jobs", "Jobs in the master's history.", DISPLAY_STATES, states)


def _count_by_state(
    name: str, description: str, known_states: Iterable[str], states: Iterable[str]
) -> Metric:
    """Export 0 for an unused state, because an absent series matches no alert."""
    counts = dict.fromkeys(known_states, 0) | Counter(states)
    return _build_gauge(name, description, ["state"], {(s,): n for s, n in counts.items()})


def _build_gauge[Labels: Sequence[str]](
    name: str, description: str, label_names: list[str], values: dict[Labels, int]
) -> Metric:
    gauge = GaugeMetricFamily(f"minimr_{name}", description, labels=label_names)
    for labels, value in values.items():
        gauge.add_metric(labels, value)
    return gauge


class _FixedCollector(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics


def _encode_metrics(metrics: list[Metric]) -> Response:
    encode, content_type = choose_encoder(request.headers.get("Accept", ""))
    return Response(encode(_FixedCollector(metrics)), content_type=content_type)
