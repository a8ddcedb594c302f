"""The environment of a job's `requirements`: its archive, its installation and its activation.

The client packs the resolved packages into one zip archive for each platform, and submits those as
side files. A side file's name holds its platform and its SHA-256, which is the key of the cache.
"""

import contextlib
import hashlib
import os
import platform
import site
import sys
import sysconfig
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, NamedTuple, Self

import platformdirs

from minimr.errors import InvalidArgumentError, TaskError
from minimr.stubs.jobs_pb2 import InputFile
from minimr.util.directory_cache import DirectoryCache
from minimr.util.units import GIB, KIB, MIB, format_size

from .callables import PYTHON_VERSION

_NAME_PREFIX = ".minimr-environment/"
_USER_CACHE_BYTES = 4 * GIB


class Platform(NamedTuple):
    """What a compiled package depends on. `str` gives the form that `parse_text` reads."""

    python_version: str
    system: str  # As uv names it, such as aarch64-apple-darwin or x86_64-manylinux.
    glibc_minor: int  # 0 without glibc.

    @classmethod
    def detect_current(cls) -> Self:
        machine = sysconfig.get_platform().rpartition("-")[2].lower()
        machine = platform.machine() if machine.startswith("universal") else machine
        machine = {"amd64": "x86_64", "arm64": "aarch64", "win32": "i686"}.get(machine, machine)
        if system := {"win32": "pc-windows-msvc", "darwin": "apple-darwin"}.get(sys.platform):
            return cls(PYTHON_VERSION, f"{machine}-{system}", 0)
        library, version = platform.libc_ver()
        if library == "glibc":
            return cls(PYTHON_VERSION, f"{machine}-manylinux", int(version.split(".")[1]))
        return cls(PYTHON_VERSION, f"{machine}-unknown-{sys.platform}-musl", 0)

    @classmethod
    def parse_text(cls, text: str) -> Self:
        python_version, system, glibc_minor = text.split(",")
        return cls(python_version, system, int(glibc_minor))

    def can_run(self, target: Platform) -> bool:
        """Return whether packages that were resolved for `target` work on this platform."""
        return self[:2] == target[:2] and self.glibc_minor >= target.glibc_minor

    def describe_platform(self) -> str:
        glibc = f" (glibc 2.{self.glibc_minor})" if self.glibc_minor else ""
        return f"Python {self.python_version} on {self.system}{glibc}"

    def __str__(self) -> str:
        return ",".join(map(str, self))


def make_archive_name(target: Platform, digest: str) -> str:
    return f"{_NAME_PREFIX}{target}/{digest}"


def is_environment_archive(file: InputFile) -> bool:
    return file.name.startswith(_NAME_PREFIX)


def get_archive_digest(file: InputFile) -> str:
    return file.name.rpartition("/")[2]


def select_archive(side_files: Iterable[InputFile]) -> InputFile | None:
    """Return the archive for this machine, or None if the job has no requirements."""
    archives = {
        Platform.parse_text(file.name.split("/")[1]): file
        for file in filter(is_environment_archive, side_files)
    }
    if not archives:
        return None
    current = Platform.detect_current()
    if archive := next(
        (file for target, file in archives.items() if current.can_run(target)), None
    ):
        return archive
    targets = " and ".join(target.describe_platform() for target in archives)
    raise TaskError(
        f"The job's `requirements` were resolved for {targets}, but this machine has "
        f"{current.describe_platform()}. Submit the job again while this worker is connected; on "
        "Spark, submit it from a machine with the executors' platform."
    )


def get_user_cache(name: str) -> DirectoryCache:
    root = platformdirs.user_cache_path("minimr", appauthor=False, ensure_exists=True)
    return DirectoryCache(root / name, _USER_CACHE_BYTES)


def install_environment(
    cache: DirectoryCache,
    archive: InputFile,
    open_file: Callable[[InputFile], IO[bytes]],
    check_cancelled: Callable[[], None] = lambda: None,
    scratch_limit: int = 0,
) -> contextlib.AbstractContextManager[Path]:
    """Return a context manager for the directory of `archive`, which is unpacked if necessary.

    `check_cancelled` is called often, and raises to abandon the installation. `scratch_limit`
    bounds the unpacked size in bytes, unless it is 0.
    """
    expected_digest = get_archive_digest(archive)
    if not (len(expected_digest) == 64 and expected_digest.isalnum()):
        raise InvalidArgumentError(f"The side file name {archive.name} is reserved. Rename it.")

    def check_size(size: int) -> None:
        if 0 < scratch_limit < size:
            raise TaskError(
                f"The job's `requirements` need at least {format_size(size)}, but "
                f"`user_scratch_space` is {format_size(scratch_limit)}. Use fewer packages, or ask "
                "the administrator to increase the limit."
            )

    def unpack_archive(directory: Path) -> None:
        digest = hashlib.sha256()
        with open_file(archive) as source, tempfile.TemporaryFile(dir=directory) as copy:
            while chunk := source.read(MIB):
                check_cancelled()
                digest.update(chunk)
                check_size(copy.tell() + len(chunk))
                copy.write(chunk)
            if digest.hexdigest() != expected_digest:  # Other users' jobs share the entry.
                raise TaskError(
                    f"{archive.label} does not match its SHA-256. Delete it, and submit again."
                )
            with zipfile.ZipFile(copy) as packages:
                check_size(sum(max(member.file_size, 4 * KIB) for member in packages.infolist()))
                for member in packages.infolist():
                    check_cancelled()
                    mode = 0o755 if member.external_attr >> 16 & 0o100 else 0o644
                    os.chmod(packages.extract(member, directory), mode)

    return cache.use_entry(expected_digest[:32], unpack_archive)


def build_search_variables(directory: Path) -> dict[str, str]:
    """Return the variables with which a new interpreter prefers the packages in `directory`."""
    entries = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(entries)}


@contextlib.contextmanager
def activate_environment(directory: Path) -> Iterator[None]:
    """Prefer the packages in `directory`, in this process and in its Python subprocesses."""
    saved_path, saved_variable = sys.path, os.environ.get("PYTHONPATH")
    was_bytecode_disabled = sys.dont_write_bytecode
    sys.path, sys.dont_write_bytecode = [str(directory), *sys.path], True  # The entry is shared.
    os.environ.update(build_search_variables(directory))
    try:
        site.addsitedir(str(directory))  # Applies .pth files.
        yield
    finally:
        sys.path, sys.dont_write_bytecode = saved_path, was_bytecode_disabled
        if saved_variable is None:
            os.environ.pop("PYTHONPATH", None)
        else:
            os.environ["PYTHONPATH"] = saved_variable
