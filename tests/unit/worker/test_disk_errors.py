"""The block store and the health monitor, with an error injected into each disk operation."""

import contextlib
import errno
import io
import itertools
import os
import random
import shutil
import threading
from pathlib import Path

import pytest
from helpers import flip_byte

from minimr.errors import (
    DataCorruptionError,
    DiskFullError,
    InvalidArgumentError,
    MinimrError,
    PathNotFoundError,
    StorageUnavailableError,
)
from minimr.store import CHUNK_BYTES
from minimr.store.packets import Chunk
from minimr.stubs.store_pb2 import Block
from minimr.worker.blocks.block_store import BlockStore
from minimr.worker.blocks.receiver import BlockReceiver, finish_receivers
from minimr.worker.data_directory import DataDirectory
from minimr.worker.health import HealthMonitor

DATA = random.Random(1).randbytes(CHUNK_BYTES + 10)
BLOCK_ID = "e-1.0"
parametrize_errno = pytest.mark.parametrize(
    "error_number", [errno.ENOSPC, errno.EIO, errno.EROFS, errno.EACCES], ids=errno.errorcode.get
)
OS_FUNCTIONS = ["stat", "listdir", "scandir", "mkdir", "unlink", "replace", "fsync", "open"]


class ErrorInjector:
    """Fails disk operation number `index`, and all later ones if `is_persistent`."""

    def __init__(self, error_number, index=0, is_persistent=False, operation_names=None):
        self.failed_operations = []
        self._error_number, self._index, self._is_persistent, self._operation_names = (
            error_number,
            index,
            is_persistent,
            operation_names,
        )
        self._counter = itertools.count()

    def wrap_function(self, name, function):
        def call_or_fail(*arguments, **keywords):
            if self._operation_names is None or name in self._operation_names:
                index = next(self._counter)
                if index == self._index or (self._is_persistent and index > self._index):
                    self.failed_operations.append(name)
                    raise OSError(self._error_number, os.strerror(self._error_number))
            return function(*arguments, **keywords)

        return call_or_fail

    @contextlib.contextmanager
    def patch_disk_operations(self):
        open_file = self.wrap_function("open", io.open)
        with pytest.MonkeyPatch.context() as patch:
            for name in OS_FUNCTIONS:
                patch.setattr(os, name, self.wrap_function(name, getattr(os, name)))
            patch.setattr(shutil, "disk_usage", self.wrap_function("disk_usage", shutil.disk_usage))
            patch.setattr(io, "open", lambda *a, **k: FailingFile(open_file(*a, **k), self))
            yield self


class FailingFile:
    def __init__(self, file, injector):
        self._file, self._injector = file, injector

    def __getattr__(self, name):
        method = getattr(self._file, name)
        is_io = name in ("read", "write", "flush", "seek")
        return self._injector.wrap_function(name, method) if is_io else method

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._file.close()


def iterate_injectors(error_number, expected_operations):
    """Yield one injector per disk operation index, until an injector fails no operation."""
    operations = set()
    for is_persistent in (False, True):
        for index in itertools.count():
            yield (injector := ErrorInjector(error_number, index, is_persistent))
            if not injector.failed_operations:
                break
            operations.add(injector.failed_operations[0])
    assert operations >= set(expected_operations.split())


class Worker:
    def __init__(self, root):
        root.mkdir(exist_ok=True)
        self.directory = DataDirectory(root)
        self.identity = self.directory.load_or_create_identity()
        self.store = BlockStore(self.directory, min_free_space=0)
        self.monitor = HealthMonitor(self.directory, self.identity, self.store, lambda: None)
        self.changed_ids = []
        self.store.on_change = self.changed_ids.append

    def write_block(self, block_id=BLOCK_ID):
        receiver = BlockReceiver(self.store, Block(id=block_id, length=len(DATA)))
        try:
            for data in (DATA[:CHUNK_BYTES], DATA[CHUNK_BYTES:]):
                receiver.write_chunk(Chunk.from_data(data))
        finally:
            finish_receivers(self.store, [receiver])

    def read_block(self, block_id=BLOCK_ID):
        return b"".join(chunk.data for chunk in self.store.read_block(block_id))

    def get_state(self, block_id=BLOCK_ID):
        return self.store.build_report([block_id]).ListFields()[0][0].name


@pytest.fixture
def worker(tmp_path):
    worker = Worker(tmp_path / "data")
    worker.write_block()
    worker.changed_ids.clear()
    return worker


@parametrize_errno
def test_failed_write_raises_and_leaves_no_partial_block(tmp_path, error_number):
    injectors = iterate_injectors(error_number, "disk_usage open write flush fsync stat replace")
    for index, injector in enumerate(injectors):
        worker = Worker(tmp_path / str(index))
        try:
            with injector.patch_disk_operations():
                worker.write_block()
        except MinimrError as error:
            assert type(error) is (
                DiskFullError if error_number == errno.ENOSPC else StorageUnavailableError
            )
            assert os.strerror(error_number) in str(error)
        else:
            assert worker.get_state() == "stored"
        restarted = Worker(worker.directory.root)
        assert (
            os.listdir(worker.directory.blocks)
            == worker.store.list_block_ids()
            == restarted.store.list_block_ids()
        )
        assert worker.changed_ids == worker.store.list_block_ids()
        assert all(
            restarted.read_block(block_id) == DATA for block_id in worker.store.list_block_ids()
        )
        shutil.rmtree(worker.directory.root)


@parametrize_errno
def test_failed_read_marks_the_replica_corrupt_until_a_read_succeeds(worker, error_number):
    for injector in iterate_injectors(error_number, "stat open read seek"):
        try:
            with injector.patch_disk_operations():
                assert worker.read_block() == DATA
        except DataCorruptionError as error:
            assert os.strerror(error_number) in str(error)
            assert worker.get_state() == "corrupt"
        assert (worker.read_block(), worker.get_state()) == (DATA, "stored")


@parametrize_errno
def test_failed_delete_is_reported_again_by_the_next_scan(worker, error_number):
    for injector in iterate_injectors(error_number, "unlink"):
        worker.write_block()
        with injector.patch_disk_operations():
            worker.store.delete_blocks([BLOCK_ID], threading.Event())
        assert (worker.get_state(), worker.store.get_disk_usage().used) == ("deleted", 0)
        worker.store.rescan_directory()
        assert worker.store.list_block_ids() == os.listdir(worker.directory.blocks)


@parametrize_errno
def test_failed_health_check_never_raises_and_recovers(worker, error_number):
    for injector in iterate_injectors(
        error_number, "open read stat listdir disk_usage write unlink"
    ):
        monitor = HealthMonitor(worker.directory, worker.identity, worker.store, lambda: None)
        with injector.patch_disk_operations():
            error = monitor.check_directory()
        if error:
            assert os.strerror(error_number) in error and str(worker.directory.root) in error
            assert (
                worker.store.get_disk_usage().error,
                worker.store.get_disk_usage().available,
            ) == (error, 0)
        assert monitor.check_directory() == ""
        assert worker.get_state() == "stored" and worker.store.get_disk_usage().available > 0


@parametrize_errno
def test_failed_start_up_never_raises_and_loses_no_block(worker, error_number):
    for injector in iterate_injectors(error_number, "mkdir listdir stat unlink"):
        (worker.directory.blocks / ".minimr-0.tmp").touch()
        with injector.patch_disk_operations():
            worker.store = BlockStore(worker.directory, min_free_space=0)
        HealthMonitor(
            worker.directory, worker.identity, worker.store, lambda: None
        ).check_directory()
        assert (worker.read_block(), worker.get_state()) == (DATA, "stored")


@parametrize_errno
def test_unreadable_identity_is_not_replaced(worker, error_number):
    for injector in iterate_injectors(error_number, "open read"):
        with injector.patch_disk_operations(), contextlib.suppress(OSError):
            worker.directory.load_or_create_identity()
        assert worker.directory.load_or_create_identity() == worker.identity


@parametrize_errno
def test_failed_disk_usage_is_reported_as_an_error(worker, error_number):
    with ErrorInjector(error_number, operation_names=["disk_usage"]).patch_disk_operations():
        disk = worker.store.get_disk_usage()
    assert disk.available == 0 and os.strerror(error_number) in disk.error


@pytest.mark.parametrize("error_number", [errno.EROFS, errno.ENOSPC], ids=errno.errorcode.get)
def test_unwritable_directory_still_serves_its_blocks(worker, error_number):
    with ErrorInjector(
        error_number, is_persistent=True, operation_names=["write"]
    ).patch_disk_operations():
        error = worker.monitor.check_directory()
        assert (worker.read_block(), worker.get_state()) == (DATA, "stored")
    assert bool(error) == (error_number == errno.EROFS)


@pytest.mark.skipif(os.name == "nt", reason="creates a symbolic link")
def test_block_whose_stat_fails_is_corrupt_and_can_be_replaced(worker):
    worker.directory.get_block_path("e-2.0").symlink_to("e-2.0")
    (worker.directory.blocks / "lost+found").mkdir()
    worker = Worker(worker.directory.root)
    assert sorted(worker.store.list_block_ids()) == [BLOCK_ID, "e-2.0"]
    with pytest.raises(DataCorruptionError):
        worker.read_block("e-2.0")
    assert (worker.get_state(), worker.get_state("e-2.0")) == ("stored", "corrupt")
    worker.write_block("e-2.0")
    assert (worker.read_block("e-2.0"), worker.get_state("e-2.0")) == (DATA, "stored")


def test_checksum_failure_survives_a_restart(worker):
    flip_byte(worker.directory.get_block_path(BLOCK_ID))
    with pytest.raises(DataCorruptionError):
        worker.read_block()
    assert Worker(worker.directory.root).get_state() == "corrupt"


@pytest.mark.parametrize("first_chunk", [-1, 2, 1 << 62])
def test_out_of_range_read_does_not_mark_the_replica(worker, first_chunk):
    with pytest.raises(InvalidArgumentError):
        list(worker.store.read_block(BLOCK_ID, first_chunk))
    assert worker.get_state() == "stored"


def test_deleted_block_file_is_reported_without_being_read(worker):
    worker.directory.get_block_path(BLOCK_ID).unlink()
    assert worker.monitor.check_directory() == ""
    assert (worker.changed_ids, worker.get_state()) == ([BLOCK_ID], "deleted")
    with pytest.raises(PathNotFoundError):
        worker.read_block()


def test_unmounted_directory_is_not_written_to_and_recovers_with_its_blocks(worker, tmp_path):
    root = worker.directory.root
    root.rename(tmp_path / "disk")
    root.mkdir()
    for _ in range(2):
        assert "not mounted" in worker.monitor.check_directory()
    with pytest.raises(StorageUnavailableError):
        worker.write_block()
    assert (os.listdir(root), worker.get_state()) == ([], "deleted")
    root.rmdir()
    Path(tmp_path, "disk").rename(root)
    assert (worker.monitor.check_directory(), worker.get_state()) == ("", "stored")


@pytest.mark.parametrize("name", [".", "blocks"])
def test_deleted_directory_recovers_empty_when_it_is_created_again(worker, name):
    shutil.rmtree(directory := worker.directory.root / name)
    assert f"{directory} is missing" in worker.monitor.check_directory()
    directory.mkdir()
    assert (worker.monitor.check_directory(), worker.store.list_block_ids()) == ("", [])
    assert worker.directory.load_or_create_identity() == worker.identity


def test_directory_of_another_worker_is_not_modified(worker):
    worker.directory.identity_file.unlink()
    successor = Worker(worker.directory.root)
    assert "another worker" in worker.monitor.check_directory()
    worker.store.delete_blocks([BLOCK_ID], threading.Event())
    assert successor.read_block() == DATA
