"""Keeps the archives of `requirements` in the user's store home, so each is uploaded once."""

import contextlib
import time

from minimr.client.fs.copy import read_chunks
from minimr.client.fs.store import StoreFileSystem
from minimr.errors import MinimrError
from minimr.job.environments import get_archive_digest
from minimr.stubs.jobs_pb2 import InputFile

_DIRECTORY = ".minimr/environments"
# Since the last submit that used the archive. A running job reads it when a worker joins.
_RETENTION_MS = 14 * 24 * 3600 * 1000


def store_archive(fs: StoreFileSystem, archive: InputFile) -> InputFile:
    """Return a side file that refers to the stored copy of the local `archive`.

    If the directory is not writable, return `archive`, which is then uploaded with the job.
    """
    path = fs.make_absolute(f"{_DIRECTORY}/{get_archive_digest(archive)}.zip")
    try:
        if fs.exists(path):
            fs.touch(path)
        else:
            fs.mkdir(_DIRECTORY)
            with open(archive.path, "rb") as file, fs.begin_write() as upload:
                upload.write(path, read_chunks(file), overwrite=False)
            _delete_expired_archives(fs)
    except MinimrError:
        if not fs.exists(path):  # Otherwise a concurrent submit stored it.
            return archive
    return InputFile(path=f"hdfs://{path}", label=path, name=archive.name)


def _delete_expired_archives(fs: StoreFileSystem) -> None:
    for entry in fs.ls(_DIRECTORY):
        if time.time() * 1000 - entry.modified_ms > _RETENTION_MS:
            with contextlib.suppress(MinimrError):
                fs.rm(entry.path)
