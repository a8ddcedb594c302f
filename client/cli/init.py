"""`minimr init`."""

import json
from pathlib import Path

import click

from minimr import config
from minimr.errors import InvalidArgumentError
from minimr.rpc.credentials import ensure_credentials
from minimr.util import yaml_files

_CLUSTER_FILE = """\
# The administrator's file. Keep it and cluster.pem on the master's machine. The files for other
# machines come from `minimr admin add-worker` and `minimr admin add-user`.
master: {master}
key_file: cluster.pem

# A holder of cluster.pem acts as `user`, unless MINIMR_USER is set.
superuser: admin
user: admin

# `fs -rm` moves files to the trash, which keeps them for this long.
trash_interval: 1d

# The data directory of this machine. The default is in the user's data directory, under the host
# name and `name`, so it is separate from the data of a default `minimr up`.
name: lab
# data_dir: /srv/minimr
"""


@click.command("init")
@click.argument("directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
@click.option(
    "--master",
    "masters",
    metavar="HOST[:PORT]",
    required=True,
    multiple=True,
    help="The address for other machines. Give it three or five times for automatic failover.",
)
def create_cluster_files(directory: Path, masters: tuple[str, ...]) -> None:
    """Write cluster.yaml and cluster.pem, the files of a lab's master and administrator."""
    addresses = yaml_files.convert_to_struct(
        {"master": list(masters) if masters[1:] else masters[0]}, config.ClusterConfig, "--master"
    ).masters
    setting = ", ".join(json.dumps(address) if "[" in address else address for address in addresses)
    hosts = ", ".join(dict.fromkeys(address.rpartition(":")[0] for address in addresses))
    config_file, credentials_file = directory / "cluster.yaml", directory / "cluster.pem"
    for path in (config_file, credentials_file):
        if path.exists():
            raise InvalidArgumentError(
                f"{path} exists, and a cluster may depend on it. Choose another directory."
            )
    ensure_credentials(str(credentials_file))
    config_file.write_text(
        _CLUSTER_FILE.format(master=f"[{setting}]" if addresses[1:] else setting)
    )
    print(f"Wrote {config_file} and {credentials_file}.")
    print(f"Keep them on {hosts}, and run in their directory:")
    print("  minimr master")
    print("  minimr admin add-worker --output DIR               # for each worker machine")
    print("  minimr admin add-user --roster FILE --output DIR   # for the students")
    print("Anyone with cluster.pem can read every file and run any code, so do not distribute it.")
