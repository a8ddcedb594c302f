"""Shared test helpers: running the command, writing jobs, and waiting on conditions."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from minimr.client.jobfile.loader import load_job
from minimr.client.runners.inline import InlineRunner
from minimr.client.runners.local_io import LocalJobIO
from minimr.util.pidfile import is_alive

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = ROOT / "examples"
CONFORMANCE = ROOT / "tests" / "conformance"
MINIMR = [sys.executable, "-P", "-m", "minimr"]

WORD_COUNT = """
def mapper(line):
    for word in line.split():
        yield word, 1
"""


def run_minimr(*arguments, expect=0, env=None, **options):
    """Run the `minimr` command. The result has stdout and stderr as text in `out` and `err`."""
    result = subprocess.run(
        [*MINIMR, *map(str, arguments)],
        capture_output=True,
        timeout=options.pop("timeout", 120),
        env=os.environ | (env or {}),
        **options,
    )
    result.out, result.err = (
        data.decode(errors="replace").replace("\r\n", "\n")
        for data in (result.stdout, result.stderr)
    )
    assert result.returncode == expect, f"exit {result.returncode}\n{result.out}\n{result.err}"
    return result


def wait_until(condition, seconds=30):
    """Poll `condition` and return its first true value. Fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still not true after {seconds} s: {condition}"
        time.sleep(0.02)
    return value


def write_job(directory, code=WORD_COUNT, inputs=None, **keys):
    """Write a job directory, with `inputs` in input/, and return the path of its job.yaml.

    A function in `code` that is named after its role, such as `mapper`, is used for that role.
    """
    directory.mkdir(parents=True, exist_ok=True)
    code = textwrap.dedent(code)
    (directory / "job.py").write_text(code, "utf-8")
    for role in ("mapper", "batch_mapper", "combiner", "reducer", "partitioner"):
        if f"def {role}(" in code and "steps" not in keys:
            keys.setdefault(role, f"job.py:{role}")
    if inputs is not None:
        keys.setdefault("input", "input")
        (directory / "input").mkdir(exist_ok=True)
        for name, data in (inputs if isinstance(inputs, dict) else {"a.txt": inputs}).items():
            (directory / "input" / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / "input" / name).write_bytes(
                data.encode() if isinstance(data, str) else data
            )
    (directory / "job.yaml").write_text(json.dumps(keys))
    return directory / "job.yaml"


def run_inline(job_file, memory=512 << 20, **changes):
    """Run a job on the inline engine. Return its status, and its parts by name."""
    job = load_job(job_file, changes)
    with InlineRunner(job, LocalJobIO(job, False, False, False).inputs, memory) as inline:
        status = inline.run_job()
        return status, {} if status.error else read_parts(inline.parts())


def run_and_get_output(directory, *arguments, memory=512 << 20, **keys):
    """Run a job on the inline engine, and return its concatenated parts as text."""
    status, parts = run_inline(write_job(directory, *arguments, **keys), memory)
    assert status.error is None, status.error
    return b"".join(parts.values()).decode()


def run_and_get_error(directory, *arguments, **keys):
    status, _ = run_inline(write_job(directory, *arguments, **keys))
    assert status.state == "FAILED"
    return status.error


def read_parts(parts):
    result = {}
    for name, file in parts:
        with file:
            result[name] = file.read()
    return result


def read_part_files(directory):
    return {path.name: path.read_bytes() for path in sorted(directory.glob("part-*"))}


def get_process_tree(pid):
    process = psutil.Process(pid)
    return [process, *process.children(recursive=True)]


def filter_alive(processes):
    return [process for process in processes if is_alive(process)]


BARRIER_MODULE = """
import os, time

def wait(path):
    open(f"{path}.{os.getpid()}", "w").close()
    while not os.path.exists(path):
        time.sleep(0.01)
"""


class Barrier:
    """Blocks a job's tasks at a known point, so that an injected fault hits running attempts."""

    def __init__(self, job_directory, name="open"):
        job_directory.mkdir(parents=True, exist_ok=True)
        (job_directory / "barrier.py").write_text(BARRIER_MODULE)
        self._path = job_directory / name
        self.code = f"__import__('barrier').wait({str(self._path)!r})"

    def list_arrivals(self):
        """Return the ids of the processes that have reached the barrier."""
        return [int(path.suffix[1:]) for path in self._path.parent.glob(f"{self._path.name}.*")]

    def wait_for(self, count):
        return wait_until(lambda: len(pids := self.list_arrivals()) >= count and pids)

    def open(self):
        self._path.touch()


def list_block_files(cluster, block_id="*"):
    """Return the paths of the replicas on the disks of an embedded cluster."""
    paths = Path(cluster.config.data_dir).glob(f"workers/*/blocks/{block_id}")
    return sorted(path for path in paths if path.suffix[1:].isdecimal())


def flip_byte(path, offset=-1):
    with path.open("r+b") as file:
        position = file.seek(offset, os.SEEK_END if offset < 0 else os.SEEK_SET)
        byte = file.read(1)[0]
        file.seek(position)
        file.write(bytes([byte ^ 1]))


def get_replica_counts(cluster, path="/"):
    """Return the set of valid, live replica counts over all blocks below `path`."""
    return {
        len(block.replica_locations)
        for file in cluster.fs.get_block_status(path)
        for block in file.blocks
    }


def kill_daemon(cluster, name):
    processes = get_process_tree(cluster.launcher.find_process(name).pid)
    processes[0].kill()
    wait_until(lambda: not filter_alive(processes))
