"""The gateway as a daemon. `minimr up` and `minimr ui` start it."""

import asyncio
from collections.abc import Callable
from pathlib import Path

import click
from flask import Flask

from minimr.client.local.gateway import GATEWAY_HOST, get_gateway_directory
from minimr.config import ClusterConfig, find_cluster_file, load_config_or_exit
from minimr.util import daemon

from .app import create_app
from .pages.lecture import configure_lecture
from .server import create_server
from .tokens import TokenSigner


@click.command()
@daemon.add_daemon_options
def main(cluster: str | None, parent_pid: int | None) -> None:
    run_gateway(load_config_or_exit(cluster), find_cluster_file(cluster), parent_pid)


def run_gateway(
    config: ClusterConfig,
    cluster_file: Path | None,
    parent_pid: int | None = None,
    on_start: Callable[[], object] = lambda: None,
    all_interfaces: bool = False,
) -> None:
    directory = get_gateway_directory(config)
    host = "0.0.0.0" if all_interfaces else GATEWAY_HOST

    async def serve_app() -> None:
        app = create_app(config, TokenSigner(directory))
        configure_lecture(app, cluster_file, is_persistent=parent_pid is None)
        await _serve_http(app, config, directory, host, on_start)

    daemon.run_daemon(directory, serve_app, parent_pid)


async def _serve_http(
    app: Flask, config: ClusterConfig, directory: Path, host: str, on_start: Callable[[], object]
) -> None:
    for port in (config.web_port, 0):
        server = create_server((host, port), app)
        try:
            server.prepare()
            break
        except OSError:
            daemon.logger.warning(f"Port {port} is already in use.")
    try:
        daemon.announce_port("web gateway", directory, host, int(server.bind_addr[1]))
        on_start()
        await asyncio.to_thread(server.serve)
    finally:
        server.stop()


if __name__ == "__main__":
    main(prog_name="minimr ui")
