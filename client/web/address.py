"""Builds the login URL of the gateway, without importing the web server."""

from minimr.client.local.gateway import find_gateway_address, get_gateway_directory
from minimr.config import ClusterConfig

from .tokens import TokenSigner


def build_page_url(config: ClusterConfig, user: str) -> str:
    token = TokenSigner(get_gateway_directory(config)).issue_token(user)
    return f"http://{find_gateway_address(config)}/?token={token}"
