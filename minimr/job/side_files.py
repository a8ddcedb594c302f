"""Installs the job's `files` and `archives` in an attempt's working directory.

Each is fetched once per worker and copied per attempt, so that no attempt can modify another's
files. Every copy is verified against the checksum recorded after the fetch.
"""

import contextlib
import hashlib
import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from minimr.errors import NonRetryableJobError
from minimr.stubs.jobs_pb2 import InputFile
from minimr.util.atomic_files import make_temporary_path
from minimr.util.units import MIB

from .environments import is_environment_archive


@dataclass(frozen=True)
class SideFileCache:
    directory: Path  # Shared by the attempts of one job.
    open_file: Callable[[InputFile], IO[bytes]]
    on_activity: Callable[[], None]

    def install_file(self, index: int, file: InputFile, working_directory: Path) -> None:
        """Copy the job's side file number `index` into `working_directory`."""
        if is_environment_archive(file):  # The runner has installed it.
            return
        cached, target = self.directory / str(index), working_directory / file.name
        target.parent.mkdir(parents=True, exist_ok=True)
        if not self._copy_from_cache(cached, target):
            _remove_path(target)
            self._fetch_side_file(file, cached, target)

    def _copy_from_cache(self, cached: Path, target: Path) -> bool:
        """Copy `cached` to `target`. Return False if it is missing, unreadable or modified."""
        try:
            expected = cached.with_suffix(".crc").read_bytes()
            return b"%d" % self._copy_path(cached, target) == expected
        except OSError:
            return False

    def _fetch_side_file(self, file: InputFile, cached: Path, target: Path) -> None:
        """Fetch `file` to a temporary path, copy it to `target`, then rename it to `cached`.

        `cached` is not the source of the copy, because other attempts may replace it at any time.
        """
        cached.parent.mkdir(exist_ok=True)
        temporary_path, stale_path = make_temporary_path(cached), make_temporary_path(cached)
        try:
            with self.open_file(file) as source:
                if file.is_archive:
                    _extract_archive(source, temporary_path, file.label)
                else:
                    with temporary_path.open("wb") as copy:
                        shutil.copyfileobj(source, copy)
                    _verify_digest(file, temporary_path)
            checksum = self._copy_path(temporary_path, target)
            with contextlib.suppress(OSError):
                cached.rename(stale_path)
            with contextlib.suppress(OSError):  # Another attempt cached it concurrently.
                cached.with_suffix(".crc").write_bytes(b"%d" % checksum)
                temporary_path.rename(cached)
        finally:
            _remove_path(temporary_path)
            _remove_path(stale_path)

    def _copy_path(self, source: Path, target: Path, checksum: int = 0) -> int:
        """Copy a file, symlink or tree. Return `checksum` updated with its names and contents."""
        self.on_activity()
        if source.is_symlink():
            target.symlink_to(link_target := os.readlink(source), source.is_dir())
            return zlib.crc32(b"link" + os.fsencode(link_target), checksum)
        if source.is_dir():
            target.mkdir()
            for name in sorted(os.listdir(source)):
                checksum = zlib.crc32(b"/" + os.fsencode(name), checksum)
                checksum = self._copy_path(source / name, target / name, checksum)
            return zlib.crc32(b"directory", checksum)
        with source.open("rb") as reader, target.open("xb") as writer:
            while chunk := reader.read(MIB):
                writer.write(chunk)
                checksum = zlib.crc32(chunk, checksum)
                self.on_activity()
        target.chmod(0o755)  # As under YARN, every shipped file is executable.
        return checksum


def _verify_digest(file: InputFile, path: Path) -> None:
    """Ensure that the file that runs is the one that `minimr job code` shows."""
    if not file.sha256:
        return
    with path.open("rb") as content:
        if hashlib.file_digest(content, "sha256").digest() != file.sha256:
            raise NonRetryableJobError(
                f"The side file {file.name} does not have the SHA-256 that it was submitted with. "
                "Submit the job again."
            )


def _remove_path(path: Path) -> None:
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()


def _extract_archive(source: IO[bytes], directory: Path, label: str) -> None:
    directory.mkdir()
    try:
        # Test tar first: is_zipfile accepts a tar whose last member is a zip.
        if tarfile.is_tarfile(source):
            with tarfile.open(fileobj=source) as tar:
                tar.extractall(directory, filter=_filter_member)
        else:
            with zipfile.ZipFile(source) as archive:
                archive.extractall(directory)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise NonRetryableJobError(f"{label} is not a usable zip or tar archive: {error}") from None


def _filter_member(member: tarfile.TarInfo, directory: str) -> tarfile.TarInfo:
    """Apply `data_filter`, but allow any symlink target, as virtual environments require.

    Both filters reject a member that would be written outside `directory` through such a link.
    """
    if not member.issym():
        return tarfile.data_filter(member, directory)
    no_owner = dict.fromkeys(("uid", "gid", "uname", "gname"))
    return tarfile.tar_filter(member, directory).replace(**no_owner)  # type: ignore[arg-type]
