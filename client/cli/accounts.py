"""The subcommands of `minimr admin` for credentials, quotas and the audit log."""

import dataclasses
import time
from pathlib import Path

import click

from minimr.config import ClusterConfig, load_config
from minimr.util.units import format_count, format_size
lazy from minimr.client.api.credential_files import write_worker_files

from .common import (
    cluster_option,
    connect_to_cluster,
    get_cluster_file,
    json_option,
    print_json,
    print_stderr,
    print_table,
)
lazy from .roster import read_roster

_output_option = click.option(
    "--output",
    metavar="DIR",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory to write the files to.",
)


@click.command("add-user", short_help="Create accounts, and write each user's two files.")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option(
    "--roster",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A list with one name per line, or a CSV or TSV file.",
)
@click.option("--column", help="The heading or number of the roster's column of names.")
@click.option("--replace", is_flag=True, help="Give existing accounts a new user.pem.")
@_output_option
@cluster_option
def add_users(
    names: tuple[str, ...], roster: Path | None, column: str | None, replace: bool, output: Path
) -> None:
    """Create accounts, and write DIR/NAME/cluster.yaml and DIR/NAME/user.pem for each.

    Names that have an account are skipped. With --replace they keep their files and get a new
    user.pem, and their old one stops working.
    """
    if not (names or roster):
        raise click.UsageError("Specify at least one NAME, or --roster FILE.")
    if column and not roster:
        raise click.UsageError("--column requires --roster.")
    if roster:
        names += tuple(read_roster(roster, column, print_stderr))
    cluster = connect_to_cluster()
    outcomes = cluster.admin.write_user_files(names, output, replace)
    for outcome, template in {
        "added": "Added {}: {}.",
        "replaced": "Replaced the user.pem of {}: {}.",
        "reinstated": "Reinstated {} whose account was revoked: {}.",
        "recovered": "Completed an interrupted run for {}: {}.",
        "exists": "Skipped {} with an account already: {}. --replace issues a new user.pem.",
        "revoked": "Skipped {} with a revoked account: {}. --replace reinstates it.",
    }.items():
        if matches := [name for name in outcomes if outcomes[name] == outcome]:
            print(template.format(format_count(len(matches), "user"), ", ".join(matches)))
    if set(outcomes.values()) - {"exists", "revoked"}:
        print(f"Give each user only their own directory, {output / 'NAME'}.")
        _warn_if_loopback(cluster.config)


@click.command("add-worker", short_help="Write the two files for a worker machine.")
@_output_option
@cluster_option
def add_worker(output: Path) -> None:
    """Write DIR/cluster.yaml and DIR/worker.pem. This needs cluster.pem, but no running master.

    Run it once for each machine, so that each can be revoked alone.
    """
    config = load_config(get_cluster_file())
    write_worker_files(config, output)
    print(f"Wrote {output / 'cluster.yaml'} and {output / 'worker.pem'}.")
    print("Copy both to the worker's machine, and run `minimr worker` in their directory.")
    _warn_if_loopback(config)


def _warn_if_loopback(config: ClusterConfig) -> None:
    if config.is_loopback:
        print_stderr(
            f"The files work only on this machine, because `master` is {config.format_masters()}."
        )


@click.command("list-users")
@json_option
@cluster_option
def list_users(as_json: bool) -> None:
    """Show each account's usage, quotas and running jobs."""
    accounts = connect_to_cluster().admin.list_users()
    if as_json:
        print_json([dataclasses.asdict(account) for account in accounts])
        return
    if not accounts:
        print("There are no accounts. Create them with `minimr admin add-user`.")
        return
    rows = [
        [
            account.name,
            "revoked" if account.is_revoked else "active",
            format_size(account.used_bytes),
            "none" if account.quota_bytes is None else format_size(account.quota_bytes),
            account.file_count,
            "none" if account.max_files is None else account.max_files,
            account.running_jobs,
        ]
        for account in accounts
    ]
    print_table([["USER", "STATE", "USED", "QUOTA", "FILES", "MAX FILES", "JOBS"], *rows])


@click.command("revoke-user", short_help="Refuse a user's credential, and kill their jobs.")
@click.argument("name")
@cluster_option
def revoke_user(name: str) -> None:
    """Refuse a user's credential from now on, and kill their jobs. Their files are kept."""
    connect_to_cluster().admin.revoke_user(name)
    print(f"Revoked {name}. Their files are kept, and `add-user --replace` reinstates them.")


@click.command("revoke-worker", short_help="Refuse a worker's credential.")
@click.argument("worker")
@cluster_option
def revoke_worker(worker: str) -> None:
    """Refuse the worker.pem of WORKER, a name or an address, on every machine that uses it.

    The worker exits at once. To move its blocks first, run `minimr admin decommission`.
    """
    print(
        f"Revoked the worker.pem of {', '.join(connect_to_cluster().admin.revoke_worker(worker))}."
    )


@click.command("set-quota", short_help="Limit a user's space or number of files.")
@click.argument("user")
@click.argument("size", required=False)
@click.option("--files", metavar="N", help="The limit on files and directories, or `none`.")
@cluster_option
def set_quota(user: str, size: str | None, files: str | None) -> None:
    """Limit the space of the files that USER owns, counting each replica.

    SIZE is a size such as 20GiB, or `none` for no limit. A limit below the current usage deletes
    nothing, and refuses further writes.
    """
    if size is None and files is None:
        raise click.UsageError("Specify SIZE, --files N, or both.")
    connect_to_cluster().admin.set_quota(user, size, files)
    limits = {"space": size, "files": files}
    changes = ", ".join(f"{kind} {limit}" for kind, limit in limits.items() if limit is not None)
    print(f"Set the quota of {user}: {changes}.")


@click.command("audit", short_help="Show who changed or killed what, and what was refused.")
@click.option("--user", default="", help="Only the entries of this user.")
@click.option("--text", default="", help="Only the entries whose detail contains this text.")
@click.option(
    "--limit", metavar="N", type=click.IntRange(1, 2**31 - 1), help="Only the newest N entries."
)
@json_option
@cluster_option
def print_audit_log(user: str, text: str, limit: int | None, as_json: bool) -> None:
    """Show changes, kills and refused requests, oldest first.

    The role `key` marks a holder of cluster.pem, who can use any name.
    """
    entries = connect_to_cluster().admin.read_audit_log(user, text, limit)
    if as_json:
        print_json([dataclasses.asdict(entry) for entry in entries])
        return
    rows = [
        [
            time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.time_ms // 1000)),
            "refused" if entry.refusal else "ok",
            entry.role,
            _escape_text(entry.user) or "-",
            _escape_text(entry.action),
            _escape_text(
                f"{entry.detail} ({entry.refusal})" if entry.refusal else entry.detail
            ).lstrip(),
        ]
        for entry in entries
    ]
    print_table([["TIME", "RESULT", "ROLE", "USER", "ACTION", "DETAIL"], *rows])


def _escape_text(text: str) -> str:
    """Escape backslashes, line breaks, and terminal and bidirectional control characters."""
    return "".join(
        character if character.isprintable() and character != "\\" else ascii(character)[1:-1]
        for character in text
    )


ACCOUNT_COMMANDS = (
    add_users,
    list_users,
    revoke_user,
    add_worker,
    revoke_worker,
    set_quota,
    print_audit_log,
)
