"""The master refuses malformed requests and reports, changes nothing, and keeps running."""

import contextlib
import queue
import random
import sqlite3
import types

import grpc
import malformed_requests
import pytest
from malformed_requests import NOT_PROTOBUF, generate_variants
from state_machine_driver import StateMachineDriver

from minimr.client import Cluster
from minimr.errors import InvalidArgumentError, MinimrError
from minimr.job import stages
from minimr.metadata import TABLES
from minimr.rpc import MASTER_SERVER_NAME
from minimr.rpc.errors import decode_error
from minimr.stubs import admin_pb2, cluster_pb2, jobs_pb2, store_pb2
from minimr.stubs.cluster_pb2 import AttemptCompletion, WorkerMessage
from minimr.stubs.jobs_pb2 import Attempt, JobStatus
from minimr.stubs.records_pb2 import ClusterRecord

SERVICES = [
    cluster_pb2.DESCRIPTOR.services_by_name["Cluster"],
    store_pb2.DESCRIPTOR.services_by_name["Store"],
    admin_pb2.DESCRIPTOR.services_by_name["Admin"],
    jobs_pb2.DESCRIPTOR.services_by_name["Jobs"],
]
METHODS = {f"{service.name}/{method.name}" for service in SERVICES for method in service.methods}


def call_rpc(cluster, method, *requests):
    """Send messages or raw bytes. On the wire, a unary call is a stream of one message."""
    channel = cluster.connection.channels.get_channel(cluster.config.master, MASTER_SERVER_NAME)
    data = [each if isinstance(each, bytes) else each.SerializeToString() for each in requests]
    return list(channel.stream_stream(f"/minimr.{method}")(iter(data), timeout=20))


def dump_state(cluster):
    cluster.status()  # Its reply waits for the commit of all earlier events.
    with contextlib.closing(
        sqlite3.connect(cluster.launcher.get_directory("master") / "metadata.db")
    ) as db:
        rows = {table: dict(db.execute(f"SELECT * FROM {table}")) for table in TABLES}
    del rows["audit"], rows["replication"]  # They change with each recorded refusal.
    rows["cluster"] = ClusterRecord.FromString(rows["cluster"][""])
    rows["cluster"].ClearField("audit_count")
    return rows, cluster.fs.ls("/", recursive=True)


@pytest.fixture(scope="module")
def master():
    """A real master with a file, an open lease, a waiting job, and a worker without disk space."""
    with Cluster.embedded(0, superuser="admin", worker_timeout="1h") as cluster:
        connection, reports = cluster.connection, queue.Queue()
        reports.put(malformed_requests.make_registration("scripted"))
        reports.put(WorkerMessage(inventory={}))
        commands = connection.cluster.Attach(iter(reports.get, None))
        next(commands)
        lease_id = connection.request_change("ann", open_lease={}).id
        stored, content = (
            store_pb2.FileBlocks(
                blocks=[{"block": {"id": block_id, "length": 10}, "worker_ids": ["scripted"]}],
                replication=1,
                block_size=10,
            )
            for block_id in (f"{lease_id}.0", f"{lease_id}.1")
        )
        connection.request_change("ann", commit_file={"path": "/file", "content": stored})
        submit = malformed_requests.make_valid_submit(content)
        submit.request_id = "first"
        del submit.side_files[:]
        job_id = connection.call_unary(connection.jobs.Submit, submit).id
        file_id = cluster.fs.stat("/file").id
        requests = malformed_requests.make_requests(job_id, file_id, lease_id, content)
        yield types.SimpleNamespace(cluster=cluster, requests=requests, content=content)
        reports.put(None)


def test_every_rpc_refuses_malformed_requests_and_changes_nothing(master):
    assert master.requests.keys() == METHODS
    cases = [(method, request) for method, each in master.requests.items() for request in each]
    cases += [(method, data) for method in sorted(METHODS) for data in NOT_PROTOBUF]
    random.Random(0).shuffle(cases)
    before = dump_state(master.cluster)
    for method, request in cases:
        description = f"{method}: {str(request)[:1000]}"
        with pytest.raises(grpc.RpcError) as caught:
            call_rpc(master.cluster, method, request)
            pytest.fail(f"Accepted {description}")
        if not isinstance(request, bytes):  # A bare MinimrError stands for an unexpected exception.
            assert type(decode_error(caught.value)) not in (type(None), MinimrError), description
    assert dump_state(master.cluster) == before
    # The requests were refused for the varied field alone: the original is accepted.
    assert call_rpc(
        master.cluster, "Jobs/Submit", malformed_requests.make_valid_submit(master.content)
    )
    assert call_rpc(master.cluster, "Jobs/Submit", malformed_requests.make_valid_java_submit())


def test_a_malformed_report_ends_only_its_stream(master):
    joining = malformed_requests.make_registration("faulty"), WorkerMessage(inventory={})
    call_rpc(master.cluster, "Cluster/Attach", *joining)
    before = dump_state(master.cluster)
    for report in (*malformed_requests.make_later_messages(), *NOT_PROTOBUF):
        with pytest.raises(grpc.RpcError) as caught:
            call_rpc(master.cluster, "Cluster/Attach", *joining, report)
        assert isinstance(decode_error(caught.value), InvalidArgumentError), report
    assert dump_state(master.cluster) == before
    states = {worker.name: worker.state for worker in master.cluster.status().workers}
    assert states == {"scripted": "live", "faulty": "dead"}


def test_invalid_completion_fails_its_attempt_and_creates_no_file():
    def make_completions(driver):
        (attempt,) = driver.get_running_attempts()
        content = driver.make_content(attempt.id)
        bad_values = malformed_requests.get_bad_content_values("result.part", content)
        bad_values["result.part.block_size"] = [0, -1]
        bad_values["result.partition_records"] = [[-1]]
        bad_values["result.output_bytes"] = [-1]
        bad_values["result.files"] = [
            [{"content": driver.make_content(attempt.id)} | fields]
            for fields in ({"name": "a/b"}, {"name": "_step-1"}, {"name": "a", "path": "/etc"})
        ]
        bad_values["failure.kind"] = malformed_requests.BAD_ENUM_VALUES
        valid = AttemptCompletion(attempt_id=attempt.id, result={"part": content})
        empty = [
            AttemptCompletion(attempt_id=attempt.id),
            AttemptCompletion(attempt_id=attempt.id, result={}),
        ]
        return [*generate_variants(valid, bad_values), *empty]

    driver = StateMachineDriver()
    job_id = driver.submit_job(max_attempts=100)
    case_count = len(make_completions(driver))
    for index in range(case_count):
        driver.send_message("worker-1", completion=make_completions(driver)[index])
    states = [attempt.state for attempt in driver.get_stored_attempts(job_id)]
    assert states == [Attempt.FAILED] * case_count + [Attempt.RUNNING]
    assert not driver.state_machine.store.replicas.committed_blocks


def test_an_exception_in_planning_a_later_stage_fails_only_its_job(monkeypatch):
    driver = StateMachineDriver()
    job_id = driver.submit_job()
    monkeypatch.setattr(stages, "plan_next_stage", lambda *_: 1 / 0)
    driver.complete_attempt(*driver.get_running_attempts())
    status = driver.get_job_status(job_id)
    assert status.state == JobStatus.FAILED and "ZeroDivisionError" in status.error


@pytest.mark.parametrize("data", [b"", b"data"])
def test_a_write_with_replication_0_is_refused_and_keeps_the_old_file(cluster, data):
    cluster.fs.write_bytes("file", b"old")
    cluster.fs.replication = 0
    with pytest.raises(InvalidArgumentError, match="`replication` must be from 1 to 512, not 0"):
        cluster.fs.write_bytes("file", data)
    assert cluster.fs.read_bytes("file") == b"old"
