"""Random shell commands on a real cluster lose no data outside the paths that they specify.

The model maps each path to its bytes, or to None for a directory. Local paths start with `local/`
and store paths with `store/`. Every generated file has unique bytes.
"""

import itertools
import posixpath
import random
from collections import defaultdict
from pathlib import Path, PurePosixPath

import pytest

from minimr.client.cli.hadoop.shell import run_shell

NAMES = ("a", "b", "d")  # Few names, so that targets collide. `d` is usually a directory.
ROOTS_BY_COMMAND = {  # The source root and the destination root.
    "put": ("local", "store"),
    "moveFromLocal": ("local", "store"),
    "appendToFile": ("local", "store"),
    "get": ("store", "local"),
    "getmerge": ("store", "local"),
    "cp": ("store", "store"),
    "mv": ("store", "store"),
    "rm": ("store", "store"),
}


def read_state(fs):
    state = {"local": None, "store": None}
    for path in Path("local").rglob("*"):
        state[path.as_posix()] = None if path.is_dir() else path.read_bytes()
    for entry in fs.ls("store", recursive=True):
        path = posixpath.relpath(entry.path, fs.make_absolute("."))
        state[path] = None if entry.is_directory else fs.read_bytes(entry.path)
    return state


def add_random_files(rng, fs, state, serial_numbers):
    """Add files until both trees have 7, because the commands remove files."""
    for root in ("local", "store"):
        while sum(path.startswith(root) and bool(data) for path, data in state.items()) < 7:
            parents = [rng.choice("pq"), *["d"] * rng.randrange(3)]
            path = PurePosixPath(root, *parents, rng.choices(NAMES, (4, 4, 1))[0])
            if any(state.get(str(parent)) for parent in path.parents):
                path = PurePosixPath(root, f"r{next(serial_numbers)}", path.name)
            if str(path) in state:
                continue
            data = state[str(path)] = f"<{next(serial_numbers)}>".encode()
            state |= dict.fromkeys(map(str, path.parents[:-1]))
            if root == "store":
                fs.write_bytes(str(path), data)
            else:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                Path(path).write_bytes(data)


def generate_command(rng, state):
    name = rng.choice(list(ROOTS_BY_COMMAND))
    source_root, destination_root = ROOTS_BY_COMMAND[name]
    sources = sorted(path for path in state if path.startswith(f"{source_root}/"))
    patterns = []
    for _ in range(rng.randint(1, 3)):
        parts = rng.choice(sources).split("/")
        if rng.random() < 0.4:
            parts[rng.randrange(1, len(parts))] = "*"
        patterns.append("/".join(parts))
    if name == "rm":
        return name, rng.choice([[], ["-r"]]), patterns[:1], None
    prefers_file = name in ("getmerge", "appendToFile")
    candidates = sorted(path for path in state if path.startswith(destination_root))
    weights = [8 if bool(state[path]) == prefers_file else 1 for path in candidates]
    destination = rng.choices(candidates, weights)[0]
    if state[destination] is None and rng.random() < 0.2:
        destination += f"/{rng.choice(NAMES)}"
    has_force = name in ("put", "get", "cp", "moveFromLocal") and rng.random() < 0.7
    return name, ["-f"] if has_force else [], patterns, destination


def list_files(state, root):
    return [
        path for path, data in state.items() if data and PurePosixPath(path).is_relative_to(root)
    ]


def check_transfer(name, flags, sources, destination, before, after, exit_code):
    """Return the paths that the command may have changed."""
    is_into_directory = destination in before and before[destination] is None
    sources_by_target = defaultdict(set)
    for root in sources:
        target = f"{destination}/{posixpath.basename(root)}" if is_into_directory else destination
        for path in list_files(before, root):
            sources_by_target[target + path.removeprefix(root)].add(path)
    if any(len(paths) > 1 for paths in sources_by_target.values()):
        assert (exit_code, after) == (1, before), "two sources for one target were not refused"
        return set()
    all_sources = set().union(*sources_by_target.values())
    mutable_paths = set()
    for target, (source,) in sources_by_target.items():
        is_at_target = after.get(target) == before[source]
        # A source inside another source has two targets, and -mv moves it to only one.
        targets = [path for path, paths in sources_by_target.items() if source in paths]
        is_moved = name == "mv" and any(after.get(path) == before[source] for path in targets)
        assert is_at_target or is_moved or exit_code, f"{source} is not at {target}"
        if is_at_target and "-f" in flags and target not in all_sources:
            mutable_paths.add(target)
        if is_at_target and name in ("mv", "moveFromLocal") and source != target:
            mutable_paths.add(source)
    return mutable_paths


def check_command(name, flags, patterns, destination, before, after, exit_code):
    sources = [
        path
        for pattern in patterns
        for path in sorted(before)
        if PurePosixPath(path).full_match(pattern, case_sensitive=True)
    ]
    mutable_paths = set()
    if name == "rm":
        mutable_paths = {
            path for root in sources if flags or before[root] for path in list_files(before, root)
        }
    elif name not in ("getmerge", "appendToFile"):
        mutable_paths = check_transfer(name, flags, sources, destination, before, after, exit_code)
    elif exit_code == 0:
        data = b"".join(
            before[path]
            for root in sources
            for path in sorted(list_files(before, root))
            if root in (path, posixpath.dirname(path))
        )
        assert data, "the destination was written although there is no source file"
        prefix = before.get(destination, b"") if name == "appendToFile" else b""
        assert after[destination] == prefix + data
        mutable_paths = {destination}
    for path, data in before.items():
        assert data is None or path in mutable_paths or after.get(path) == data, f"{path} was lost"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_commands_lose_no_data(cluster, tmp_path, monkeypatch, seed):
    monkeypatch.setenv("MINIMR_CLUSTER", str(cluster.launcher.cluster_file))
    monkeypatch.setenv("MINIMR_USER", cluster.user)
    monkeypatch.chdir(tmp_path)
    rng, serial_numbers = random.Random(seed), itertools.count()
    state = {"local": None, "store": None}
    exit_codes = set()
    for _ in range(40):
        add_random_files(rng, cluster.fs, state, serial_numbers)
        name, flags, patterns, destination = generate_command(rng, state)
        arguments = [f"-{name}", *flags, *patterns, *filter(None, [destination])]
        print(*arguments)
        exit_code = run_shell(arguments)
        before, state = state, read_state(cluster.fs)
        check_command(name, flags, patterns, destination, before, state, exit_code)
        exit_codes.add(exit_code)
    assert exit_codes == {0, 1}
