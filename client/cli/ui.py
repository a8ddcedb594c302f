"""`minimr ui`."""

import time
from pathlib import Path

import click

from minimr import config as configuration
from minimr.client.local.gateway import find_gateway_address, get_gateway_directory
from minimr.client.web.address import build_page_url
from minimr.client.web.tokens import TokenSigner
from minimr.errors import InvalidArgumentError
from minimr.rpc.credentials import find_principal, read_credentials, require_role
from minimr.rpc.principal import Role
from minimr.util.atomic_files import write_private_file
lazy from minimr.client.web.__main__ import run_gateway

from .common import cluster_option, get_cluster_file

_STARTUP_TIMEOUT_SECONDS = 2.0


@click.command("ui")
@click.option("--url", is_flag=True, help="Only print the address, with your token.")
@click.option("--token", is_flag=True, help="Only print the token, for WebHDFS.")
@click.option(
    "--token-file", type=click.Path(path_type=Path), help="Only save the token, for Hadoop."
)
@click.option(
    "--all-interfaces",
    is_flag=True,
    help="Listen on every interface, without TLS. Only for a container whose port is published "
    "on its host's loopback: the page still answers only as 127.0.0.1 or localhost.",
)
@cluster_option
def serve_ui(url: bool, token: bool, token_file: Path | None, all_interfaces: bool) -> None:
    """Serve the web page and WebHDFS on this machine's loopback, until Ctrl-C."""
    is_query = bool(url or token or token_file)
    if is_query and all_interfaces:
        raise click.UsageError(
            "--all-interfaces starts a gateway, so it excludes --url, --token and --token-file."
        )
    config = configuration.load_config(get_cluster_file())
    if Path(config.key_file) != Path(config.data_dir, "cluster.pem"):
        read_credentials(config.key_file)  # A missing user.pem must not select the key's gateway.
    require_role(config.key_file, [Role.USER], "`minimr ui`")
    user = find_principal(config.key_file).name or configuration.get_current_user(
        config, config.require_user
    )
    if all_interfaces or not (is_query or find_gateway_address(config)):
        run_gateway(
            config,
            get_cluster_file(),
            on_start=lambda: print(build_page_url(config, user), flush=True),
            all_interfaces=all_interfaces,
        )
        return
    deadline = time.monotonic() + _STARTUP_TIMEOUT_SECONDS
    while not (address := find_gateway_address(config)):
        if time.monotonic() > deadline:
            raise InvalidArgumentError(
                "The web gateway is not running. Start it with `minimr up` or `minimr ui`."
            )
        time.sleep(0.05)
    signer = TokenSigner(get_gateway_directory(config))
    if token_file:
        write_private_file(token_file.absolute(), signer.encode_token_file(user, address))
        print(f"webhdfs://{address}")
    else:
        print(signer.issue_token(user) if token else build_page_url(config, user))
