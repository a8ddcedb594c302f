"""The chain of workers that replicates a write, and the batches that carry small files."""

import random

import pytest
from account_helpers import connect_as_new_user, connect_as_superuser
from helpers import flip_byte, get_replica_counts, list_block_files, wait_until, write_job

from minimr.client import Cluster
from minimr.client.fs.copy import Copier
from minimr.client.fs.local import LocalFileSystem
from minimr.errors import PathExistsError, PathIsDirectoryError, QuotaExceededError
from minimr.store import CHUNK_BYTES, SMALL_FILE_BYTES, writer

pytestmark = pytest.mark.slow

TEXT = b"to be or not to be\n" * 200_000


@pytest.fixture(scope="module")
def lab():
    """The master notices no fault within a test, so it keeps selecting a faulty worker."""
    with Cluster.embedded(3, worker_timeout=600, superuser="admin") as cluster:
        yield cluster


@pytest.fixture
def chains(monkeypatch):
    """Records the worker names and the replica count of each successful write call."""
    calls, write_to_chain = [], writer.BlockSink._write_to_chain

    def record_call(self, chain, *arguments):
        replica_count = write_to_chain(self, chain, *arguments)
        calls.append(([peer.name for peer in chain.targets], replica_count))
        return replica_count

    monkeypatch.setattr(writer.BlockSink, "_write_to_chain", record_call)
    return calls


def write_files(directory, lengths):
    directory.mkdir()
    rng = random.Random(0)
    contents = {f"{index:03}": rng.randbytes(length) for index, length in enumerate(lengths)}
    for name, data in contents.items():
        (directory / name).write_bytes(data)
    return contents


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def upload_and_list_errors(fs, directory):
    errors, local_fs = [], LocalFileSystem()
    copier = Copier(local_fs, fs, on_error=errors.append)
    copier.add_source(local_fs.stat(str(directory)), fs.make_absolute(directory.name))
    copier.copy_files()
    return errors


@pytest.mark.parametrize("is_compressed", [False, True])
def test_one_call_stores_identical_replicas(lab, chains, monkeypatch, is_compressed):
    monkeypatch.setattr(writer, "is_compression_useful", lambda _: is_compressed)
    lab.fs.write_bytes("chained", TEXT)
    assert [replica_count for _, replica_count in chains] == [3]
    (file,) = lab.fs.get_block_status("chained")
    replicas = list_block_files(lab, file.blocks[0].block.id)
    assert len(replicas) == 3 and len({path.read_bytes() for path in replicas}) == 1
    assert lab.fs.read_bytes("chained") == TEXT


@pytest.mark.parametrize("position", [0, 1, 2])
def test_worker_that_dies_within_a_block_loses_only_its_own_replica(monkeypatch, position):
    with Cluster.embedded(4) as cluster:
        write_to_chain, encode_packets = writer.BlockSink._write_to_chain, writer.encode_packets
        victims = []

        def select_victim(self, chain, *arguments):
            victims.append(chain.targets[min(position, len(chain.targets) - 1)].name)
            return write_to_chain(self, chain, *arguments)

        def kill_victim_after_first_packet(*arguments):
            packets = encode_packets(*arguments)
            yield next(packets)
            if len(victims) == 1:
                directory = cluster.launcher.get_directory(victims[0]) / "blocks"
                wait_until(lambda: any(directory.glob(".minimr-*")))
                cluster.kill(victims[0])
            yield from packets

        monkeypatch.setattr(writer.BlockSink, "_write_to_chain", select_victim)
        monkeypatch.setattr(writer, "encode_packets", kill_victim_after_first_packet)
        with cluster.fs.begin_write() as session:
            (written,) = session.upload_blocks([TEXT]).blocks
            names = {path.parts[-3] for path in list_block_files(cluster, written.block.id)}
            assert len(set(written.worker_ids)) == 3
            assert names == {f"worker-{number}" for number in (1, 2, 3, 4)} - {victims[0]}


def test_small_files_share_their_calls_and_keep_their_bytes(lab, chains, tmp_path):
    lengths = [0, 1, CHUNK_BYTES, CHUNK_BYTES + 1, SMALL_FILE_BYTES, *range(300), 600_000]
    contents = write_files(tmp_path / "batched", lengths)
    lab.fs.put(tmp_path / "batched")
    assert [replica_count for _, replica_count in chains] == [3, 3, 3]
    assert get_replica_counts(lab, "batched") == {3}
    lab.fs.get("batched", tmp_path / "copy")
    assert read_files(tmp_path / "copy") == contents


def test_corrupt_replicas_in_a_batch_are_read_from_another_worker(lab, tmp_path):
    contents = write_files(tmp_path / "corrupt", [100] * 9)
    lab.fs.put(tmp_path / "corrupt")
    for index, file in enumerate(lab.fs.get_block_status("corrupt")[1:4]):
        replicas = list_block_files(lab, file.blocks[0].block.id)
        for path in replicas[:index] + replicas[index + 1 :]:
            flip_byte(path)
    lab.fs.get("corrupt", tmp_path / "copy")
    assert read_files(tmp_path / "copy") == contents


def test_each_file_of_a_batch_fails_on_its_own(lab, tmp_path):
    contents = write_files(tmp_path / "partial", [10] * 4)
    lab.fs.write_bytes("partial/001", b"old")
    lab.fs.mkdir("partial/002")
    errors = upload_and_list_errors(lab.fs, tmp_path / "partial")
    assert list(map(type, errors)) == [PathExistsError, PathIsDirectoryError]
    assert "partial/001" in str(errors[0])
    stored = [lab.fs.read_bytes(f"partial/{name}") for name in ("000", "001", "003")]
    assert stored == [contents["000"], b"old", contents["003"]]


def test_the_files_of_a_batch_that_fit_a_quota_are_stored_and_audited(lab, tmp_path):
    write_files(tmp_path / "limited", [1000] * 5)
    write_files(tmp_path / "tiny", [1] * 2)
    with connect_as_new_user(lab, "ann") as ann, connect_as_superuser(lab) as admin:
        admin.admin.set_quota("ann", 10_000)
        assert upload_and_list_errors(ann.fs, tmp_path / "tiny") == []
        errors = upload_and_list_errors(ann.fs, tmp_path / "limited")
        assert list(map(type, errors)) == [QuotaExceededError] * 2
        assert ann.fs.list_names("/user/ann/limited") == ["000", "001", "002"]
        details = {
            entry.detail for entry in admin.admin.read_audit_log() if entry.action == "create"
        }
        assert details >= {"/user/ann/tiny/000", "/user/ann/tiny/001"}


def test_run_and_submit_on_many_small_files_equal_the_inline_engine(command, tmp_path):
    inputs = {f"{index}.txt": f"word{index % 7} {index}\n" * (index % 4) for index in range(300)}
    code = "def mapper(line, ctx):\n    yield ctx.input_file, line\n"
    job = write_job(tmp_path / "job", code, inputs | {"large.txt": "x" * SMALL_FILE_BYTES + "\n"})
    expected = command("run", job, "--engine", "inline").out
    assert len(expected.splitlines()) == 451
    command("fs", "-put", tmp_path / "job" / "input")
    assert command("run", job).out == command("submit", job, "input").out == expected


def test_a_glob_of_many_files_skips_only_the_unreadable_one(command, cluster, tmp_path):
    contents = write_files(tmp_path / "globbed", [3] * 20)
    cluster.fs.put(tmp_path / "globbed")
    paths = cluster.fs.glob("globbed/*")
    assert cluster.fs.stat_all(paths) == list(map(cluster.fs.stat, paths))
    command("fs", "-getmerge", "globbed", "merged")
    assert (tmp_path / "merged").read_bytes() == b"".join(contents.values())
    cluster.fs.set_attributes("globbed/007", mode=0)
    del contents["007"]
    result = command("fs", "-cat", "globbed/*", expect=1)
    assert result.stdout == b"".join(contents.values())
    assert "Permission denied" in result.err and "007" in result.err
