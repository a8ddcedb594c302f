"""The quota commands of `hdfs dfsadmin`. A quota on /user/NAME is the quota of that user."""

import click

from minimr.client.api.cluster import Cluster
from minimr.client.cli.common import cluster_option, connect_to_cluster, print_stderr
from minimr.errors import InvalidArgumentError, MinimrError, PathNotFoundError
from minimr.store import paths


@click.command(
    "dfsadmin", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]}
)
@click.argument("command")
@click.argument("operands", nargs=-1)
@cluster_option
def change_quotas(command: str, operands: tuple[str, ...]) -> int:
    """Run -setSpaceQuota SIZE, -clrSpaceQuota, -setQuota N or -clrQuota on /user/NAME..."""
    is_setting = command.startswith("-set")
    if "-storageType" in operands:
        raise InvalidArgumentError("minimr has no storage types. Omit -storageType.")
    limit, patterns = (operands[0], operands[1:]) if is_setting and operands else ("none", operands)
    if not patterns:
        quota = " <quota>" if is_setting else ""
        raise InvalidArgumentError(f"Usage: hdfs dfsadmin {command}{quota} <dirname>...<dirname>")
    limits = (limit, None) if "Space" in command else (None, limit)
    cluster, exit_code = connect_to_cluster(), 0
    for pattern in patterns:
        try:
            for name in _list_home_owners(cluster, pattern):
                cluster.admin.set_quota(name, *limits)
        except MinimrError as error:
            print_stderr(f"{command[1:]}: {error}")
            exit_code = 1
    return exit_code


def _list_home_owners(cluster: Cluster, pattern: str) -> list[str]:
    """Return the user of each home directory that the glob `pattern` matches."""
    directories = cluster.fs.glob(cluster.fs.make_absolute(pattern))
    for path in directories or [cluster.fs.make_absolute(pattern)]:
        if path != paths.get_home_directory(path.rpartition("/")[2]):
            raise InvalidArgumentError(
                f"{path} is not a home directory. Quotas follow the owner of a file, not its "
                "directory, so specify /user/NAME: that limits all the files of NAME."
            )
    if not directories:
        raise PathNotFoundError(pattern)
    return [path.rpartition("/")[2] for path in directories]
