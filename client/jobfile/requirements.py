"""Resolves a job's `requirements` with uv, into one archive of installed packages per platform.

A resolution is cached until the end of the day, or until anything that it depends on changes.
"""

import codecs
import contextlib
import datetime
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import uv

from minimr.errors import InvalidArgumentError
from minimr.job.environments import Platform, get_user_cache, make_archive_name
from minimr.job.spec import JobSpec
from minimr.stubs.jobs_pb2 import InputFile
from minimr.util.temporary_directories import remove_tree

from .engine_packages import find_engine_packages, write_placeholders
from .package_index import build_index_settings, read_uv_configuration

_VERSIONS_FILE = "versions.txt"


def resolve_requirements(
    spec: JobSpec, directory: Path, stack: contextlib.ExitStack, platforms: Iterable[Platform] = ()
) -> list[InputFile]:
    """Return the archives for `platforms`, or for this machine, as local side files.

    All steps share one environment. Paths are relative to `directory`. The files exist until
    `stack` is closed.
    """
    resolver, cache = _Resolver(spec, directory), get_user_cache("resolutions")
    pins = [f"{name}=={package.version}" for name, package in find_engine_packages().items()]
    targets: list[Platform] = []
    archives = []
    for target in sorted(platforms) or [Platform.detect_current()]:  # The oldest glibc is first.
        if any(map(target.can_run, targets)):
            continue
        targets.append(target)
        key = hashlib.sha256(ascii((resolver.fingerprint, target, pins)).encode()).hexdigest()[:16]
        build_archive = functools.partial(resolver.build_archive, target, pins)
        entry = stack.enter_context(cache.use_entry(key, build_archive))
        pins = pins + (entry / _VERSIONS_FILE).read_text().split()  # The same on every platform.
        [path] = entry.glob("*.zip")
        name, length = make_archive_name(target, path.stem), path.stat().st_size
        archives.append(InputFile(path=str(path), label=str(path), name=name, length=length))
    return archives


class _Resolver:
    def __init__(self, spec: JobSpec, directory: Path) -> None:
        self._directory = directory
        self._lines: list[str] = []
        self._files: list[Path] = []
        for step in spec.all_steps:
            if isinstance(step.requirements, list):
                self._lines += [line for line in step.requirements if line not in self._lines]
            elif step.requirements and (file := directory / step.requirements) not in self._files:
                if not os.path.isfile(file):
                    raise InvalidArgumentError(
                        f"`requirements` names the file {file}, which does not exist. For "
                        f"packages, write a list: `requirements: [{step.requirements}]`."
                    )
                self._files.append(file)
        text = "\n".join([*self._lines, *map(_read_text, self._files)])
        has_own_index = bool(re.search(r"^\s*(-i|--index-url)\b", text, re.MULTILINE))
        self._arguments, self._variables = build_index_settings(directory, has_own_index)
        bases = [directory, *(file.parent for file in self._files)]
        self.fingerprint = (
            datetime.date.today(),
            os.path.expandvars(text),
            sorted(_describe_local_files(text, bases, set())),
            self._arguments,
            sorted(self._variables.items()),
            read_uv_configuration(directory),
        )

    def build_archive(self, target: Platform, pins: list[str], entry: Path) -> None:
        """Write the archive for `target`, and the versions in it, to the directory `entry`."""
        (packages := entry / "packages").mkdir()
        (constraints := entry / _VERSIONS_FILE).write_text("\n".join(pins))
        placeholders = write_placeholders(packages)
        self._install_packages(target, constraints, packages)
        for path in placeholders:
            remove_tree(path)
        versions = (path.stem.replace("-", "==") for path in packages.glob("*.dist-info"))
        constraints.write_text("\n".join(sorted(versions)))
        # Tasks write no bytecode. This form of it depends on neither a path nor an mtime.
        compile_options = ["-qq", "-j0", "--invalidation-mode=unchecked-hash", "-s", str(packages)]
        command = [sys.executable, "-I", "-m", "compileall", *compile_options, str(packages)]
        subprocess.run(command, capture_output=True, check=False)  # Some files are not Python 3.
        _write_archive(packages, archive := entry / "archive")
        remove_tree(packages)
        with archive.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        archive.rename(entry / f"{digest}.zip")

    def _install_packages(self, target: Platform, constraints: Path, packages: Path) -> None:
        command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--color=never", "--no-editable"]
        command += ["--python", sys.executable, "--target", str(packages), *self._arguments]
        command += ["--constraints", constraints.as_uri()]  # A plain path is split at spaces.
        if target != Platform.detect_current():
            command += ["--python-version", target.python_version]
            command += ["--python-platform", _get_uv_platform(target)]
        for source in [*self._files, *(["-"] if self._lines else [])]:
            command += ["--requirements", str(source)]
        result = subprocess.run(
            command,
            input="\n".join(self._lines),
            cwd=self._directory,
            env=os.environ | self._variables,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if result.returncode:
            raise InvalidArgumentError(_describe_failure(target, result.stderr.strip()))


def _describe_failure(target: Platform, cause: str) -> str:
    message = f"`requirements` cannot be met for {target.describe_platform()}:\n{cause[-4000:]}"
    pins = (f"{name}=={package.version}" for name, package in find_engine_packages().items())
    if conflicts := [pin for pin in pins if pin in cause]:
        message += (
            f"\nminimr's engine runs in the same process as the job, and uses "
            f"{', '.join(conflicts)}. Change the requirement to allow that."
        )
    return message


def _get_uv_platform(target: Platform) -> str:
    if not target.glibc_minor:
        return target.system
    known_versions = (17, 28, *range(31, 41))
    return f"{target.system}_2_{max(v for v in known_versions if v <= max(17, target.glibc_minor))}"


def _read_text(file: Path) -> str:
    data = file.read_bytes()  # PowerShell's `>` writes UTF-16.
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", "replace")


def _describe_local_files(text: str, bases: list[Path], visited: set[Path]) -> Iterator[str]:
    """Yield the path, size and mtime of each file that the requirements `text` may refer to."""
    for line in text.splitlines():
        line = re.sub(r"(^|\s)#.*|;.*", "", line)
        location = re.sub(r"^\s*(--[\w-]+[=\s]|-\w|[^@]*@)?\s*|\[.*]\s*$", "", line).strip("\"' ")
        if location.startswith("file:"):
            with contextlib.suppress(ValueError):
                location = str(Path.from_uri(location))
        for path in {
            Path(os.path.abspath(base / location)) for base in bases if location
        } - visited:
            visited.add(path)
            files = [path] if os.path.isfile(path) else []
            for parent, directories, names in os.walk(path):
                directories[:] = [name for name in directories if not name.startswith((".", "__"))]
                files += [Path(parent, name) for name in names]
            for file in filter(os.path.isfile, files):
                yield f"{file} {(status := file.stat()).st_size} {status.st_mtime_ns}"
            if re.match(r"\s*(-[rc]|--requirement|--constraint)", line) and os.path.isfile(path):
                yield from _describe_local_files(_read_text(path), [*bases, path.parent], visited)


def _write_archive(directory: Path, path: Path) -> None:
    """Zip `directory` without timestamps, so that equal packages give an equal archive."""
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(filter(Path.is_file, directory.rglob("*"))):
            member = zipfile.ZipInfo(file.relative_to(directory).as_posix())
            member.compress_type, member.compress_level = zipfile.ZIP_DEFLATED, 1
            member.file_size = (status := file.stat()).st_size
            is_executable = status.st_mode & 0o100 or file.parent.name == "bin"
            member.external_attr = (0o755 if is_executable else 0o644) << 16
            with file.open("rb") as source, archive.open(member, "w") as target:
                shutil.copyfileobj(source, target)
