"""The `Metadata` service on a real disk: malformed requests, snapshots and restarts."""

import asyncio
import contextlib
import shutil

import pytest

from minimr.errors import InvalidArgumentError, MinimrError
from minimr.metadata.database import FILE_NAME, Database
from minimr.metadata.service import MetadataService
from minimr.metadata.storage import DiskStorage
from minimr.stubs.metadata_pb2 import (
    AppendRequest,
    Position,
    SnapshotChunk,
    VoteRequest,
    WriteBatch,
)
from minimr.stubs.records_pb2 import ClusterRecord

LEADERSHIP = {"cluster_id": "cluster", "term": 2, "leader": "master:1", "follower": "worker"}
POSITION = Position(term=2, sequence=5)


class RaisingContext:
    async def abort(self, code, details, metadata):
        raise MinimrError(details)


def make_batch(position, table="jobs"):
    rows = [
        {"table": "cluster", "record": ClusterRecord(id="cluster").SerializeToString()},
        {"table": table, "key": str(position.sequence), "record": b""},
    ]
    return WriteBatch(position=position, writes=rows)


def send_snapshot(service, data, is_complete=True):
    async def iterate_chunks():
        instance = service.follower.get_status(0).instance
        yield SnapshotChunk(header={"leadership": LEADERSHIP, "admitted_instance": instance})
        yield SnapshotChunk(data=data)
        if is_complete:
            yield SnapshotChunk(is_last=True)

    return asyncio.run(service.Install(iterate_chunks(), RaisingContext()))


def send_append(service, sequence=6, table="jobs", **leadership):
    batches = [make_batch(Position(term=2, sequence=sequence), table)]
    request = AppendRequest(leadership=LEADERSHIP | leadership, previous=POSITION, batches=batches)
    return asyncio.run(service.Append(request, RaisingContext()))


@pytest.fixture
def snapshot(tmp_path):
    with contextlib.closing(Database(tmp_path / FILE_NAME)) as database:
        database.apply_batches([make_batch(POSITION)])
    return (tmp_path / FILE_NAME).read_bytes()


@pytest.fixture
def service(tmp_path, snapshot):
    with contextlib.closing(
        MetadataService(DiskStorage(tmp_path / "replica"), "worker")
    ) as service:
        assert send_snapshot(service, snapshot).position == POSITION
        yield service


def test_term_position_and_rows_survive_a_restart(service, snapshot):
    send_append(service, term=3)
    send_snapshot(service, snapshot)  # A late duplicate.
    service.close()
    with contextlib.closing(DiskStorage(service.storage.directory)) as storage:
        assert (storage.term, storage.position.sequence, storage.cluster_id) == (3, 6, "cluster")
        assert storage.database.read_rows("jobs") == [("5", b""), ("6", b"")]


@pytest.mark.parametrize(
    "send_request",
    [
        lambda service: send_append(service, table="jobs; DROP TABLE inodes"),
        lambda service: send_append(service, sequence=7),
        lambda service: send_append(service, term=-1),
        lambda service: send_append(service, follower="another"),
        lambda service: send_append(service, cluster_id="another"),
        lambda service: send_snapshot(service, b"not a database" * 100),
        lambda service: send_snapshot(service, b"", is_complete=False),
        lambda service: asyncio.run(service.Vote(VoteRequest(), RaisingContext())),
    ],
)
def test_malformed_request_is_refused_and_changes_nothing(service, send_request):
    with pytest.raises(MinimrError):
        send_request(service)
    assert (service.storage.term, service.storage.position) == (2, POSITION)
    assert service.storage.database.read_rows("jobs") == [("5", b"")]


def test_worker_does_not_acknowledge_a_write_to_a_deleted_replica(service):
    service.forgets_deleted_database = True
    shutil.rmtree(service.storage.directory)
    assert send_append(service).position == Position()


def test_corrupt_term_file_is_reported(service):
    (service.storage.directory / "term.json").write_text("{")
    with pytest.raises(InvalidArgumentError, match=r"term\.json is corrupt"):
        DiskStorage(service.storage.directory)
