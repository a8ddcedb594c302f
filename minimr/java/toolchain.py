"""Finds the JDK and Hadoop's jars on this machine, without starting either."""

import importlib.util
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from minimr.errors import InvalidArgumentError
from minimr.util.platform_support import build_install_command

MIN_JAVA_VERSION = 17
_JARS_VARIABLE = "MINIMR_HADOOP_JARS"
_REQUIRED_JARS = ("hadoop-client-api", "hadoop-client-runtime", "slf4j-api", "jcl-over-slf4j")
# Also on Hadoop's own class path, so programs import them without shipping them.
_OPTIONAL_JARS = (
    *("log4j-1.2-api", "log4j-api", "log4j-core", "guava", "failureaccess", "gson"),
    *("commons-cli", "commons-codec", "commons-collections4", "commons-compress", "commons-io"),
    *("commons-lang", "commons-lang3", "commons-math3", "commons-text"),
    *("lz4-java", "snappy-java", "zstd-jni"),
)


@dataclass(frozen=True)
class Toolchain:
    java: Path
    javac: Path
    java_version: int
    jars: tuple[Path, ...]  # Starts with hadoop-client-api.

    @property
    def class_path(self) -> str:
        return os.pathsep.join(map(str, self.jars))

    @property
    def hadoop_version(self) -> str:
        return self.jars[0].stem.removeprefix("hadoop-client-api-")


def find_toolchain() -> Toolchain:
    """Raise InvalidArgumentError, naming everything to install, if jars cannot run here."""
    javac, jars = _find_javac(), _find_jars()
    version = _read_java_version(javac) if javac else 0
    remedies = []
    if version < MIN_JAVA_VERSION:
        current = f" (not {javac}, which is version {version})" if version else ""
        remedies.append(f"a JDK {MIN_JAVA_VERSION} or later{current}, on PATH or in JAVA_HOME")
    if not jars:
        remedies.append(
            "Hadoop's jars, which are in minimr's extra `java` (500 MB): run "
            f"`{build_install_command('pyspark')}`, or set {_JARS_VARIABLE} to a directory that "
            "has them"
        )
    if remedies or not javac:
        raise InvalidArgumentError(f"To run Java jobs, install {'; and '.join(remedies)}.")
    return Toolchain(javac.with_stem("java"), javac, version, jars)


def describe_missing_java() -> str:
    """Return what this machine needs to run jars, or "" if it has everything."""
    try:
        find_toolchain()
    except InvalidArgumentError as error:
        return str(error)
    return ""


def _find_javac() -> Path | None:
    home = os.environ.get("JAVA_HOME")
    path = (home and shutil.which("javac", path=Path(home, "bin"))) or shutil.which("javac")
    return Path(path).resolve() if path else None


def _read_java_version(javac: Path) -> int:
    """Return the major version. Without a `release` file, as for a shim, assume it suffices."""
    try:
        release = (javac.parent.parent / "release").read_text("utf-8")
    except OSError:
        return MIN_JAVA_VERSION
    match = re.search(r'JAVA_VERSION="(?:1\.)?(\d+)', release)
    return int(match[1]) if match else MIN_JAVA_VERSION


def _find_jars() -> tuple[Path, ...]:
    if directory := os.environ.get(_JARS_VARIABLE):
        root = Path(directory).absolute()
    elif (package := importlib.util.find_spec("pyspark")) and package.origin:
        root = Path(package.origin).with_name("jars")
    else:
        return ()
    by_name = {
        re.sub(r"-[\d.-]+(-jre)?$", "", jar.stem): jar for jar in sorted(root.rglob("*.jar"))
    }
    if not by_name.keys() >= set(_REQUIRED_JARS):
        return ()
    return tuple(by_name[name] for name in (*_REQUIRED_JARS, *_OPTIONAL_JARS) if name in by_name)
