"""Shell commands that describe files."""

import itertools
import re
import time
from collections.abc import Callable

from minimr.errors import InvalidArgumentError, PermissionDeniedError
from minimr.store import globs, paths
from minimr.store.file_system import format_mode
from minimr.store.status import FileStatus

from .dispatcher import PathArgument, ShellContext, UsageError, register_command

_ERASURE_CODING_POLICY = "Replicated"  # Hadoop's name for none.
_STORAGE_TYPES = ("SSD", "DISK", "ARCHIVE", "PROVIDED", "NVDIMM")  # The types that support a quota.


def format_hadoop_size(size: int) -> str:
    """Format `size` as Hadoop's -h does: `1 K` if exact, otherwise `1.5 K`."""
    if size < 0:  # The remainder of an exceeded quota.
        return f"-{format_hadoop_size(-size)}"
    if size < 1024:
        return str(size)
    for power in range(1, 7):
        tenths = (size * 20 // 1024**power + 1) // 2  # Rounded half up.
        if tenths < 10240:
            break
    return f"{tenths / 10 if size % 1024**power else tenths // 10} {' KMGTPE'[power]}"


def _format_size_cell(shell: ShellContext, size: int) -> str:
    return format_hadoop_size(size) if "h" in shell.flags else str(size)


@register_command("ls", "[-C] [-d] [-h] [-q] [-R] [-t] [-S] [-r] [-u] [-e] [path ...]")
def list_paths(shell: ShellContext, patterns: list[str]) -> None:
    """List files: mode, replication, owner, group, size, time and path.

    -R is recursive; -d shows a directory itself; -C prints only paths; -h rounds sizes.
    -t sorts by time and -S by size; -r reverses. -e adds the erasure coding policy.
    """
    flags = shell.flags
    policy_cell = f"{_ERASURE_CODING_POLICY} " if "e" in flags else ""
    widths = [0, 0, 10]  # Of the owner, group and size columns. They never decrease.

    def print_rows(items: list[PathArgument]) -> None:
        for entry in (item.entry for item in items):
            cells = entry.owner, entry.group, str(entry.length)
            widths[:] = map(max, widths, map(len, cells), strict=False)
        for display_path, entry in items:
            timestamp = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.modified_ms // 1000))
            print(
                display_path
                if "C" in flags
                else f"{format_mode(entry)} {'-' if entry.is_directory else entry.replication:>3} "
                f"{entry.owner:{widths[0]}} {entry.group:{widths[1]}} {policy_cell}"
                f"{_format_size_cell(shell, entry.length):>{widths[2]}} {timestamp} {display_path}"
            )

    def list_path(item: PathArgument) -> None:
        if "d" in flags or not item.entry.is_directory:
            return print_rows([item])
        items = shell.list_children(item, recursive="R" in flags)
        if "R" not in flags:
            if "t" in flags or "S" in flags:
                items.sort(
                    key=lambda child: (
                        -(child.entry.modified_ms if "t" in flags else child.entry.length)
                    )
                )
            if "r" in flags:
                items.reverse()
            if items and "C" not in flags:
                print(f"Found {len(items)} items")
        return print_rows(items)

    shell.apply_to_each(shell.expand_patterns(patterns or ["."]), list_path)


@register_command("lsr", "[-C] [-h] [path ...]")
def list_paths_recursively(shell: ShellContext, patterns: list[str]) -> None:
    """Deprecated alias of -ls -R."""
    shell.print_stderr("lsr: DEPRECATED: Please use 'ls -R' instead.")
    shell.flags["R"] = ""
    list_paths(shell, patterns)


def _print_columns(rows: list[list[str]], right_aligned: bool = False) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    pad = str.rjust if right_aligned else str.ljust
    for first, *remaining in rows:
        cells = [first.ljust(widths[0]), *map(pad, remaining, widths[1:], strict=False)]
        print("  ".join(cells).rstrip(" "))


@register_command("du", "[-s] [-h] [-v] [-x] [path ...]")
def show_disk_usage(shell: ShellContext, patterns: list[str]) -> None:
    """Show the size, and the size including all replicas, of each entry in a directory.

    -s prints one total for each path; -h rounds sizes; -v adds a heading.
    """
    heading = ["SIZE", "DISK_SPACE_CONSUMED_WITH_ALL_REPLICAS", "FULL_PATH_NAME"]
    rows = [heading] if "v" in shell.flags else []

    def add_usage_rows(root: PathArgument) -> None:
        sums: dict[str, list[int]] = {}
        depth = root.path.rstrip("/").count("/") + 1
        is_summary = "s" in shell.flags or not root.entry.is_directory
        totals = sums.setdefault(root.display_path, [0, 0]) if is_summary else []
        for display_path, entry in shell.list_children(root, recursive=True):
            if not is_summary and entry.path.count("/") == depth:
                totals = sums.setdefault(display_path, [0, 0])
            totals[0] += entry.length
            totals[1] += entry.length * entry.replication
        rows.extend(
            [*(_format_size_cell(shell, n) for n in sizes), display_path]
            for display_path, sizes in sums.items()
        )

    shell.apply_to_each(shell.expand_patterns(patterns or ["."]), add_usage_rows)
    _print_columns(rows)


@register_command("dus", "[-h] [-v] [-x] [path ...]")
def show_total_usage(shell: ShellContext, patterns: list[str]) -> None:
    """Deprecated alias of -du -s."""
    shell.print_stderr("dus: DEPRECATED: Please use 'du -s' instead.")
    shell.flags["s"] = ""
    show_disk_usage(shell, patterns)


@register_command("df", "[-h] [path ...]")
def show_free_space(shell: ShellContext, patterns: list[str]) -> None:
    """Show the capacity, used and free space of the live workers' disks."""
    workers = shell.cluster.status().usable_workers
    sizes = [
        sum(getattr(worker, f"{field}_bytes") for worker in workers)
        for field in ("capacity", "used", "available")
    ]
    row = [shell.fs.to_uri("/")[:-1], *(_format_size_cell(shell, size) for size in sizes)]
    rows = [
        [*row, f"{sizes[1] / (sizes[0] or 1):.0%}"]
        for _ in shell.expand_patterns(patterns or ["/"])
    ]
    _print_columns([["Filesystem", "Size", "Used", "Available", "Use%"], *rows], right_aligned=True)


@register_command(
    "count", "[-q] [-u] [-h] [-v] [-x] [-e] [-s] [-t TYPES] path ...", min_arguments=1
)
def count_entries(shell: ShellContext, patterns: list[str]) -> None:
    """Count directories, files and bytes. -v adds a heading; -h rounds.

    -q adds quotas, and -u shows only quotas. They cover all that a user owns, and are shown for
    /user/NAME. The store has no storage types (-t), erasure coding (-e) or snapshots (-s, -x).
    """
    columns = _select_count_columns(shell.flags)

    def print_counts(root: PathArgument) -> None:
        entries = [] if "u" in shell.flags else [item.entry for item in shell.list_tree(root)]
        directory_count = sum(entry.is_directory for entry in entries)
        totals = {
            "DIR_COUNT": directory_count,
            "FILE_COUNT": len(entries) - directory_count,
            "CONTENT_SIZE": sum(entry.length for entry in entries),
        }
        if any(name == "QUOTA" for name, _, _ in columns):
            totals |= _fetch_quota_columns(shell, root.path)
        cells = (
            (_format_size_cell(shell, totals[name]) if name in totals else str(default)).rjust(
                width
            )
            for name, width, default in columns
        )
        print(*cells, root.display_path)

    if "v" in shell.flags:
        print(*(name.rjust(width) for name, width, _ in columns), "PATHNAME")
    shell.apply_to_each(shell.expand_patterns(patterns), print_counts)


def _fetch_quota_columns(shell: ShellContext, path: str) -> dict[str, int]:
    """Return the limits that are set, and their remainders, if `path` is a home directory."""
    name = path.rpartition("/")[2]
    if path != paths.get_home_directory(name):
        return {}
    try:
        quota = shell.fs.get_quota(name)
    except PermissionDeniedError:
        shell.print_stderr(
            f"count: The quota of {name} is visible only to {name} and the superuser."
        )
        return {}
    values = {}
    if quota.HasField("file_limit"):
        values["QUOTA"] = quota.file_limit
        values["REM_QUOTA"] = quota.file_limit - quota.file_count
    if quota.HasField("space_limit"):
        values["SPACE_QUOTA"] = quota.space_limit
        values["REM_SPACE_QUOTA"] = quota.space_limit - quota.space_used
    return values


def _select_count_columns(flags: dict[str, str]) -> list[tuple[str, int, str | None]]:
    """Return the heading, the width and the default value, if any, of each column."""
    columns: list[tuple[str, int, str | None]] = []
    has_quotas = "q" in flags or "u" in flags
    is_by_type = has_quotas and "t" in flags
    if is_by_type:
        requested = flags["t"].upper()
        for name in _STORAGE_TYPES if requested in ("", "ALL") else requested.split(","):
            if name not in (*_STORAGE_TYPES, "RAM_DISK"):
                raise UsageError(f"-t takes all, or any of {','.join(_STORAGE_TYPES)}, not {name}")
            columns += [(f"{name}_QUOTA", 14, "none"), (f"REM_{name}_QUOTA", 18, "inf")]
    elif has_quotas:
        columns += [("QUOTA", 12, "none"), ("REM_QUOTA", 15, "inf")]
        columns += [("SPACE_QUOTA", 15, "none"), ("REM_SPACE_QUOTA", 15, "inf")]
    if not (is_by_type or "u" in flags):
        columns += [("DIR_COUNT", 12, None), ("FILE_COUNT", 12, None), ("CONTENT_SIZE", 18, None)]
    if "e" in flags:
        columns.append(("ERASURECODING_POLICY", 20, _ERASURE_CODING_POLICY))
    if "s" in flags:
        widths = {"LENGTH": 18, "FILE_COUNT": 24, "DIR_COUNT": 24, "SPACE_CONSUMED": 28}
        columns += [(f"SNAPSHOT_{name}", width, "0") for name, width in widths.items()]
    return columns


@register_command("stat", "[-R] [format] path ...", min_arguments=1)
def show_stat(shell: ShellContext, arguments: list[str]) -> None:
    """Print attributes of paths. The default format is %y. -R is recursive.

    %b bytes, %F type, %n name, %o block size, %r replication, %u owner, %g group, %a and %A mode,
    %y time in UTC, %Y time in milliseconds.
    """
    output_format = arguments.pop(0) if "%" in arguments[0] else "%y"
    if not arguments:
        raise UsageError("Not enough arguments: expected 1 but got 0")

    def print_attributes(item: PathArgument) -> None:
        entry = item.entry
        timestamp = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(entry.modified_ms // 1000))
        attributes = {
            "a": f"{entry.mode:o}",
            "A": format_mode(entry)[1:],
            "b": entry.length,
            "F": "directory" if entry.is_directory else "regular file",
            "g": entry.group,
            "n": entry.name,
            "o": entry.block_size,
            "r": entry.replication,
            "u": entry.owner,
            **dict.fromkeys("xy", timestamp),  # Access times are not stored.
            **dict.fromkeys("XY", entry.modified_ms),
        }
        print(re.sub("%(.?)", lambda match: str(attributes.get(match[1], match[1])), output_format))

    def print_tree_attributes(root: PathArgument) -> None:
        shell.apply_to_each(shell.list_tree(root), print_attributes)

    shell.apply_to_each(
        shell.expand_patterns(arguments),
        print_tree_attributes if "R" in shell.flags else print_attributes,
    )


@register_command(
    "test", "[-e] [-d] [-f] [-s] [-z] [-r] [-w] path", min_arguments=1, max_arguments=1
)
def evaluate_test(shell: ShellContext, patterns: list[str]) -> None:
    """Exit 0 if the path exists (-e), is a directory (-d) or a file (-f), is not empty (-s) or is
    (-z), or may be read (-r) or written (-w).
    """
    if len(shell.flags) != 1:
        raise UsageError("Only one test flag is allowed" if shell.flags else "No test flag given")
    (flag,) = shell.flags

    def is_condition_met(entry: FileStatus) -> bool:
        if flag in "rw":
            try:
                shell.fs.stat(entry.path, access=4 if flag == "r" else 2)
            except PermissionDeniedError:
                return False
        is_directory, is_empty = entry.is_directory, entry.length == 0
        return {"d": is_directory, "f": not is_directory, "s": not is_empty, "z": is_empty}.get(
            flag, True
        )

    items = shell.expand_patterns(patterns, missing_ok=True)
    shell.exit_code |= not items or not all(is_condition_met(item.entry) for item in items)


@register_command("find", "[path ...] [expression]")
def find_paths(shell: ShellContext, arguments: list[str]) -> None:
    """Print the paths whose names match. Supports -name GLOB, -iname GLOB, -print, -print0 and -a.

    -L and -H before the paths have no effect, as the store has no symbolic links.
    """
    arguments = list(
        itertools.dropwhile(lambda argument: argument in ("-L", "-H", "--"), arguments)
    )
    patterns = list(itertools.takewhile(lambda argument: not argument.startswith("-"), arguments))
    remaining, end = iter(arguments[len(patterns) :]), "\n"
    name_filters: list[tuple[Callable[[str], str], str]] = []
    for argument in remaining:
        if argument in ("-name", "-iname") and (glob := next(remaining, None)):
            name_filters.append((str.lower if argument == "-iname" else str, glob))
        elif argument == "-print0":
            end = "\0"
        elif argument not in ("-print", "-a", "-and"):
            raise InvalidArgumentError(f"Unexpected argument: {argument}")

    def print_matches(root: PathArgument) -> None:
        for display_path, entry in shell.list_tree(root):
            if all(
                globs.matches_pattern(fold_case(entry.name), fold_case(glob))
                for fold_case, glob in name_filters
            ):
                print(display_path, end=end)

    shell.apply_to_each(shell.expand_patterns(patterns or ["."]), print_matches)
