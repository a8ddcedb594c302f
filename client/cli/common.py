"""Shared options, cluster connection and output functions of the subcommands."""

import sys
from collections.abc import Callable, Sequence
from typing import Any
lazy import json
lazy from pathlib import Path

import click

lazy from minimr.client.api.cluster import Cluster
lazy from minimr.config import find_cluster_file, load_config


def _store_cluster_file(context: click.Context, _: click.Parameter, file: str | None) -> None:
    if file:
        context.meta["cluster_file"] = file


cluster_option = click.option(
    "--cluster",
    metavar="FILE",
    expose_value=False,
    callback=_store_cluster_file,
    help="The cluster.yaml to use.  [default: $MINIMR_CLUSTER, or ./cluster.yaml]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON on stdout.")


def get_cluster_file() -> Path | None:
    """Return the path of the cluster.yaml for the current command, or None if there is none."""
    return find_cluster_file(click.get_current_context().meta.get("cluster_file"))


def connect_to_cluster(requires_user: bool = True) -> Cluster:
    """Return a client that is closed when the current command ends."""
    cluster = Cluster(load_config(get_cluster_file()), None, print_stderr, requires_user)
    return click.get_current_context().with_resource(cluster)


def add_message_filter(rewrite: Callable[[str], str]) -> None:
    """Pass every message of the current command through `rewrite`, before any earlier filter."""
    click.get_current_context().meta.setdefault("message_filters", []).insert(0, rewrite)


def can_draw_progress_bars() -> bool:
    context = click.get_current_context(silent=True)
    return sys.stderr.isatty() and not (context and context.meta.get("uses_log_format"))


def print_stderr(message: str) -> None:
    """Print `message` on stderr, above any progress bar. Stdout is reserved for results."""
    context = click.get_current_context(silent=True)
    for rewrite in context.meta.get("message_filters", ()) if context else ():
        message = rewrite(message)
    if tqdm := sys.modules.get("tqdm"):
        tqdm.tqdm.write(message, file=sys.stderr)
    else:
        print(message, file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths, strict=False)).rstrip())
