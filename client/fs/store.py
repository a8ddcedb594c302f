"""`cluster.fs`: the store's file system, with transfers to and from the local disk."""

import functools
import os

import google_crc32c

from minimr.errors import MinimrError
from minimr.rpc.master_client import MasterClient
from minimr.store.client import StoreClient
from minimr.store.file_system import FileSystem
from minimr.store.paths import AnyPath
from minimr.store.status import FileStatus
from minimr.stubs.cluster_pb2 import Settings

lazy from .copy import Copier, create_target_resolver, read_chunks
lazy from .local import LocalFileSystem

_grpc_process_id: int | None = None  # The process that made the first connection.


class StoreFileSystem(StoreClient):
    missing_input_hint = (
        "`submit` reads from the store: upload files with `minimr fs -put`, or use "
        "`minimr run` for local files."
    )

    def __init__(self, connection: MasterClient, settings: Settings, user: str) -> None:
        global _grpc_process_id
        super().__init__(connection, settings, user)
        _grpc_process_id = _grpc_process_id or os.getpid()

    def compute_checksum(self, path: AnyPath) -> int:
        """Return the CRC32C of the file's content, which is independent of its block size."""
        return int(functools.reduce(google_crc32c.extend, read_chunks(self.open(path)), 0))

    def put(self, local: AnyPath, path: AnyPath = ".", overwrite: bool = False) -> None:
        """Upload a file or directory: into `path` if that is a directory, otherwise as `path`."""
        local_fs = LocalFileSystem()
        _copy_path(
            local_fs, local_fs.stat_source(os.fspath(local)), self, os.fspath(path), overwrite
        )

    def get(self, path: AnyPath, local: AnyPath = ".", overwrite: bool = False) -> None:
        """Download a file or directory: into `local` if it is a directory, otherwise as `local`."""
        _copy_path(self, self.stat(path), LocalFileSystem(), os.fspath(local), overwrite)


def check_not_forked() -> None:
    """Raise if this process has inherited gRPC's state, with which any RPC could hang."""
    if _grpc_process_id not in (None, os.getpid()):
        raise MinimrError(
            f"This process was forked after process {_grpc_process_id} had connected to a cluster, "
            'and gRPC does not support that. Use the start method "spawn" or "forkserver".'
        )


def _copy_path(
    source_fs: FileSystem,
    source: FileStatus,
    target_fs: FileSystem,
    destination: str,
    overwrite: bool,
) -> None:
    copier = Copier(source_fs, target_fs, overwrite)
    copier.add_source(
        source, create_target_resolver(target_fs, destination, source_count=1)(source)
    )
    copier.copy_files()
