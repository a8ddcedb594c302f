"""Process set-up shared by the master and the worker: directory lock, logging and shutdown."""

import asyncio
import contextlib
import logging
import logging.handlers
import os
import signal
import sys
from collections.abc import Callable, Collection, Coroutine, Sequence
from pathlib import Path
from typing import Any

import click
import filelock
import psutil

from minimr.errors import InvalidArgumentError, MinimrError

from . import pidfile, platform_support
from .atomic_files import open_atomic
from .permissions import restrict_directory
from .units import MIB

logger = logging.getLogger("minimr")

_OWNED_PATTERNS = (
    *("lock", "pid", "port", "daemon.log*", "stderr.log", ".minimr-*.tmp"),
    *(pidfile.MANUAL_OPTIONS_FILE, pidfile.WAIT_REASON_FILE),
)
_directory_locks: dict[Path, _DirectoryLock] = {}


def add_daemon_options[Command: Callable[..., Any]](command: Command) -> Command:
    """Add the command-line options that all daemons accept to the click `command`."""
    command = click.option("--cluster", metavar="FILE", help="The cluster.yaml to use.")(command)
    command = click.option(pidfile.MANAGED_OPTION, hidden=True, expose_value=False)(command)
    # The daemons of an embedded cluster exit with their parent process, even if it is killed.
    return click.option("--parent-pid", type=int, hidden=True)(command)


def run_daemon(
    directory: Path,
    serve: Callable[[], Coroutine[Any, Any, None]],
    parent_pid: int | None,
    owned_patterns: Collection[str] = ("*",),
    restart_options: Sequence[str] = (),
) -> None:
    """Lock `directory` and run `serve` until a stop signal arrives or `parent_pid` exits.

    `owned_patterns` match the daemon's entries in `directory`, which become owner-only. `minimr
    chaos restart` passes `restart_options` to a daemon that was started manually.
    """
    os.umask(0o077)
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory_lock = _directory_locks[directory] = _DirectoryLock(
            directory, owned_patterns, restart_options
        )
        with contextlib.closing(directory_lock):
            directory_lock.acquire()
            (directory / "port").unlink(missing_ok=True)
            pidfile.clear_wait_reason(directory)
            _configure_logging(directory_lock.log_handler)
            asyncio.run(_serve_until_stopped(serve(), parent_pid))
    except (MinimrError, OSError) as error:
        sys.exit(f"minimr: {error}")


def announce_port(role: str, directory: Path, host: str, port: int) -> None:
    """Log the listening address, and write `port` to the file that `minimr chaos` reads."""
    _directory_locks[directory].publish_port(port)
    logger.info(f"The {role} listens on {host}:{port}. Its data is in {directory}.")


def renew_directory_lock(directory: Path) -> None:
    """Restore the lock, pid, port and log files if `directory` has been emptied or replaced."""
    _directory_locks[directory].renew()


class _DirectoryLock:
    """The lock, pid, port and log files that mark a directory as in use by this daemon."""

    def __init__(
        self, directory: Path, owned_patterns: Collection[str], restart_options: Sequence[str]
    ) -> None:
        self.log_handler = logging.handlers.RotatingFileHandler(
            directory / "daemon.log", maxBytes=10 * MIB, backupCount=3, encoding="utf-8", delay=True
        )
        self._directory = directory
        self._owned_patterns = (*_OWNED_PATTERNS, *owned_patterns)
        self._manual_options = None if pidfile.MANAGED_OPTION in sys.argv else restart_options
        # The operating system releases the lock even if this process is killed.
        self._lock = filelock.FileLock(directory / "lock", mode=0o600, thread_local=False)
        self._lock_status: os.stat_result | None = None
        self._port: int | None = None

    def acquire(self) -> None:
        try:
            self._lock.acquire(timeout=0.5)
        except filelock.Timeout:
            owner = pidfile.find_daemon_process(self._directory)
            raise InvalidArgumentError(
                f"{self._directory} is in use by another daemon"
                f"{f' (pid {owner.pid})' if owner else ''}. "
                "Stop that daemon, or use another data directory (for a worker, pass --name)."
            ) from None
        restrict_directory(self._directory, self._owned_patterns)
        pidfile.write_manual_options(self._directory, self._manual_options)
        pidfile.write_pid(self._directory)
        if self._port:
            self.publish_port(self._port)
        self._lock_status = (self._directory / "lock").stat()

    def publish_port(self, port: int) -> None:
        self._port = port
        with open_atomic(self._directory / "port") as file:
            file.write(b"%d\n" % port)

    def renew(self) -> None:
        """Acquire the lock again if the lock file has been deleted or replaced."""
        with contextlib.suppress(FileNotFoundError):
            status = (self._directory / "lock").stat()
            if self._lock_status and os.path.samestat(status, self._lock_status):
                return
        self._lock_status = None
        self._lock.release()
        self.acquire()
        if stream := self.log_handler.setStream(None):  # type: ignore[arg-type]
            stream.close()  # The handler opens the new file for its next record.

    def close(self) -> None:
        self._lock.release()


def _configure_logging(file_handler: logging.Handler) -> None:
    handlers = [file_handler]
    if not os.environ.pop("MINIMR_BACKGROUND", None):
        handlers.append(logging.StreamHandler())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=handlers)
    logger.setLevel(logging.INFO)


async def _serve_until_stopped(serving: Coroutine[Any, Any, None], parent_pid: int | None) -> None:
    loop = asyncio.get_running_loop()
    stop_event = asyncio.Event()
    for signal_number in platform_support.get_stop_signals():
        signal.signal(signal_number, lambda *_: loop.call_soon_threadsafe(stop_event.set))
    coroutines = [serving, stop_event.wait()]
    if parent_pid:
        coroutines.append(_wait_for_process_exit(parent_pid))
    await run_until_first_completes(*coroutines)
    logger.info("Stopped.")


async def _wait_for_process_exit(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        while pidfile.is_alive(process):
            await asyncio.sleep(0.25)


async def run_until_first_completes(*coroutines: Coroutine[Any, Any, Any]) -> None:
    """Run `coroutines` until one completes, cancel the others, and propagate its exception."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in tasks:
        if task in done:
            task.result()
