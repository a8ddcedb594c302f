"""Compiles the adapter into the user's cache once, and builds the command line of a JVM."""

import hashlib
import os
import subprocess
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
lazy from xml.etree import ElementTree

import platformdirs
lazy import filelock

from minimr.errors import MinimrError

from .toolchain import Toolchain

ADAPTER_SOURCES = Path(__file__).with_name("adapter")
_DEFAULT_RESOURCES = ("core-default.xml", "mapred-default.xml", "yarn-default.xml")


def build_java_command(
    toolchain: Toolchain, options: Sequence[str], class_path: Iterable[str] = ()
) -> list[str]:
    """Return a JVM command up to its main class. `class_path` is appended to Hadoop's."""
    directory = _ensure_adapter(toolchain)
    archive_option = f"-XX:SharedArchiveFile={directory / 'classes.jsa'}"
    return _build_command(toolchain, directory, [archive_option, *options], class_path)


def list_required_paths(toolchain: Toolchain) -> list[Path]:
    """Return the files and directories that a JVM from `build_java_command` reads."""
    home = toolchain.java.parent.parent
    jdk_paths = [home / name for name in ("bin", "conf", "lib", "release")]
    return [*jdk_paths, *toolchain.jars, _ensure_adapter(toolchain)]


def _build_command(
    toolchain: Toolchain, directory: Path, options: Sequence[str], class_path: Iterable[str] = ()
) -> list[str]:
    # The serial collector starts fastest, and a slot is one core. The JVM logs to stdout.
    standard_options = ["-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xlog:disable"]
    standard_options += ["-Dfile.encoding=UTF-8"]
    if toolchain.java_version >= 24:  # Otherwise Hadoop's use of these prints warnings.
        standard_options += ["--enable-native-access=ALL-UNNAMED"]
        standard_options += ["--sun-misc-unsafe-memory-access=allow"]
    entries = [str(directory / "adapter.jar"), toolchain.class_path, *class_path]
    return [str(toolchain.java), *standard_options, *options, "-cp", os.pathsep.join(entries)]


def _ensure_adapter(toolchain: Toolchain) -> Path:
    """Return the cache directory for these sources and this toolchain, building it if needed."""
    files = sorted(path for path in ADAPTER_SOURCES.rglob("*") if path.is_file())
    digest = hashlib.blake2b(digest_size=8)
    for file in (*files, Path(__file__)):
        digest.update(file.read_bytes())
    for file in (toolchain.java, *toolchain.jars):
        digest.update(f"{file}:{file.stat().st_mtime_ns}".encode())
    directory = (
        platformdirs.user_cache_path("minimr", appauthor=False) / "java" / digest.hexdigest()
    )
    marker = directory / "complete"
    if not marker.exists():
        directory.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(directory / "lock"):
            if not marker.exists():
                _build_adapter(toolchain, files, directory)
                marker.touch()
    return directory


def _build_adapter(toolchain: Toolchain, files: list[Path], directory: Path) -> None:
    with tempfile.TemporaryDirectory(dir=directory, ignore_cleanup_errors=True) as classes:
        sources = [str(file) for file in files if file.suffix == ".java"]
        options = ["-proc:none", "-d", classes, "-cp", toolchain.class_path]
        options += ["-XDstringConcat=inline"]  # By default each `+` generates classes at run time.
        log = directory / "build.log"
        if _run_logged([str(toolchain.javac), *options, *sources], log, classes):
            output = log.read_text(errors="replace")
            raise MinimrError(f"{toolchain.javac} cannot compile the adapter:\n{output}")
        with zipfile.ZipFile(directory / "adapter.jar", "w", strict_timestamps=False) as jar:
            for file in Path(classes).rglob("*.class"):
                jar.write(file, file.relative_to(classes))
            for file in (file for file in files if file.suffix != ".java"):
                jar.write(file, file.relative_to(ADAPTER_SOURCES))
            with zipfile.ZipFile(toolchain.jars[0]) as hadoop_jar:
                for name in _DEFAULT_RESOURCES:
                    jar.writestr(name, _compact_configuration(hadoop_jar.read(name)))
        # The class data sharing archive halves the start-up time. A JVM also runs without it.
        options = [f"-XX:ArchiveClassesAtExit={directory / 'classes.jsa'}"]
        options += ["-XX:TieredStopAtLevel=1", f"-Djava.io.tmpdir={classes}"]
        command = [*_build_command(toolchain, directory, options), "minimr.WarmUp"]
        _run_logged(command, log, classes)


def _compact_configuration(xml: bytes) -> bytes:
    """Drop descriptions, tags and unset properties: most of what a new `Configuration` parses."""
    configuration = ElementTree.Element("configuration")
    for element in ElementTree.fromstring(xml).iter("property"):
        fields = {child.tag: child.text or "" for child in element}
        attributes = {tag: fields[tag] for tag in ("name", "value", "final") if fields.get(tag)}
        if "value" in attributes:
            ElementTree.SubElement(configuration, "property", attributes)
    return bytes(ElementTree.tostring(configuration))


def _run_logged(command: Sequence[str], log: Path, working_directory: str) -> int:
    """Return the exit code. A pipe for the output could be kept open by a helper process."""
    with log.open("wb") as output:
        return subprocess.call(
            command, cwd=working_directory, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
