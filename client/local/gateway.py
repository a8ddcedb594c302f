"""Finds the web gateway of a credential, if it is running."""

from pathlib import Path

from minimr.config import ClusterConfig
from minimr.rpc.credentials import find_principal
from minimr.util import pidfile

GATEWAY_NAME = "ui"
GATEWAY_HOST = "127.0.0.1"


def get_gateway_directory(config: ClusterConfig) -> Path:
    """Each user.pem has its own, because users who share an OS login also share `data_dir`."""
    credential_id = find_principal(config.key_file).credential_id
    return Path(
        config.data_dir, f"{GATEWAY_NAME}-{credential_id}" if credential_id else GATEWAY_NAME
    )


def find_gateway_address(config: ClusterConfig) -> str | None:
    """Return None unless the gateway is running: another process on its port must get no token."""
    directory = get_gateway_directory(config)
    if not (pidfile.find_daemon_process(directory) and (directory / "port").exists()):
        return None
    return f"{GATEWAY_HOST}:{int((directory / 'port').read_text())}"
