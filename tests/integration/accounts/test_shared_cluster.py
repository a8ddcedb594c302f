"""Quotas and limits on real processes, with several accounts at once."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from account_helpers import connect_as_new_user, connect_as_superuser
from helpers import list_block_files, wait_until

from minimr.errors import QuotaExceededError
from minimr.stubs.admin_pb2 import AuditRequest

pytestmark = pytest.mark.slow


def try_write(user, path, data):
    try:
        user.fs.write_bytes(path, data)
    except QuotaExceededError:
        return False
    return True


@pytest.mark.minimr(workers=2, superuser="admin", block_size=1000, user_quota=20_000)
def test_quota_holds_under_concurrent_writes_and_across_a_restart(minimr_cluster):
    cluster = minimr_cluster
    with connect_as_new_user(cluster, "ann") as ann, ThreadPoolExecutor(12) as executor:
        ann.fs.write_bytes("kept", b"k" * 1000)

        def write_file(index):
            return try_write(ann, f"file-{index}", bytes([index]) * 1000)

        # With two replicas, ten such files fit.
        accepted = list(executor.map(write_file, range(4)))
        pending = executor.map(write_file, range(4, 40))
        cluster.restart("master")
        accepted += pending
        for index in itertools.count(40):  # A refusal may have been due to another's reservation.
            accepted.append(write_file(index))
            if sum(accepted) >= 9:
                break
            assert index < 250
        cluster.restart("master")

        assert not try_write(ann, "kept", b"new" * 1000)
        assert not try_write(ann, "one more", b"x")
        expected = {
            f"file-{n}": bytes([n]) * 1000 for n, is_stored in enumerate(accepted) if is_stored
        }
        stored = {entry.name: ann.fs.read_bytes(entry.path) for entry in ann.fs.ls(".")}
        assert stored == expected | {"kept": b"k" * 1000} and len(stored) == 10
        wait_until(lambda: len(list_block_files(cluster)) == 20, seconds=90)


def run_forever(number):
    while True:
        yield from ()


def write_forever(number):
    while True:
        yield number, "x" * 10_000


@pytest.mark.minimr(workers=2, slots=2, superuser="admin", user_quota="64MiB", block_size="4MiB")
def test_thirty_users_finish_beside_an_endless_job_and_an_unbounded_writer(minimr_cluster):
    with contextlib.ExitStack() as stack:
        looper, writer, *students = (
            stack.enter_context(connect_as_new_user(minimr_cluster, f"student{index}"))
            for index in range(30)
        )
        options = {"input": {"range": 8}, "reducers": 0, "timeout": 0}
        endless_job = looper.submit(options | {"mapper": run_forever})
        wait_until(lambda: endless_job.status().maps.running == 4)
        unbounded_job = writer.submit(options | {"mapper": write_forever}, output="out")

        def count_words(index):
            students[index].fs.write_bytes("in", b"own " * index + b"common")
            mapper = lambda line: [(word, 1) for word in line.split()]  # noqa: E731
            job = students[index].submit({"input": "in", "mapper": mapper, "reducer": "sum"})
            return dict(job.iter_pairs())

        with ThreadPoolExecutor(28) as executor:
            results = list(executor.map(count_words, range(28)))
        assert results == [{"common": 1} | ({"own": n} if n else {}) for n in range(28)]
        assert "space quota of student1" in unbounded_job.wait(120, check=False).error
        assert writer.fs.ls(".") == []
        assert endless_job.kill().state == "KILLED"


@pytest.mark.minimr(workers=1, superuser="admin")
def test_audit_log_has_changes_kills_and_refusals_after_a_restart(minimr_cluster):
    cluster = minimr_cluster
    with connect_as_new_user(cluster, "ann") as ann, connect_as_new_user(cluster, "bob") as bob:
        ann.fs.write_bytes("a", b"x")
        ann.fs.mv("a", "b")
        job = ann.submit({"input": "b", "mapper": run_forever})
        job.kill()
        with pytest.raises(PermissionError):
            bob.fs.rm("/user/ann/b")
        with pytest.raises(PermissionError):
            bob.admin.purge()
    cluster.restart("master")
    with connect_as_superuser(cluster) as admin:
        pages = admin.connection.call_streaming(
            admin.connection.admin.Audit, AuditRequest(user="admin")
        )
    entries = [*page.entries for page in pages][::-1]
    assert [(e.user, e.role, e.action, e.detail, bool(e.refusal)) for e in entries] == [
        ("admin", "key", "add-user", "ann", False),
        ("admin", "key", "add-user", "bob", False),
        ("ann", "user", "write", "/user/ann/a", False),
        ("ann", "user", "rename", "/user/ann/a -> /user/ann/b", False),
        ("ann", "user", "submit", f"{job.id}: /user/ann/b -> no output", False),
        ("ann", "user", "kill", job.id, False),
        ("bob", "user", "delete", "/user/ann/b", True),
        ("bob", "user", "purge", "", True),
    ]
