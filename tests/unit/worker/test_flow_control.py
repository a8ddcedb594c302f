"""A server that falls behind, as with a slow disk, does not buffer what its client sends."""

import asyncio
import hashlib

import grpc
import pytest

from minimr.rpc import MASTER_SERVER_NAME, transport
from minimr.rpc.credentials import ensure_credentials, read_credentials

pytestmark = pytest.mark.slow


def test_client_stays_within_the_receive_window_of_a_slow_server(tmp_path):
    ensure_credentials(str(tmp_path / "cluster.pem"))
    credentials = read_credentials(str(tmp_path / "cluster.pem"))
    message, sent_count, backlogs = bytes(1 << 20), 0, []

    def generate_messages():
        nonlocal sent_count
        for sent_count in range(1, 301):  # noqa: B007
            yield message

    async def receive_messages(messages, _):
        async for data in messages:
            backlogs.append(sent_count - len(backlogs))
            if len(backlogs) > 200:  # The fast start raises the estimate of the bandwidth.
                await asyncio.to_thread(hashlib.sha512, data * 8)
        return b""

    async def serve_and_send():
        server, port = transport.create_server("127.0.0.1:0", credentials, "", [])
        handlers = {"Write": grpc.stream_unary_rpc_method_handler(receive_messages)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", handlers)])
        await server.start()
        pool = transport.ChannelPool(credentials)
        try:
            channel = pool.get_channel(f"127.0.0.1:{port}", MASTER_SERVER_NAME)
            await asyncio.to_thread(channel.stream_unary("/Test/Write"), generate_messages())
        finally:
            pool.close()
            await server.stop(None)

    asyncio.run(serve_and_send())
    assert len(backlogs) == 300
    assert max(backlogs) <= 10  # The window holds 4 messages, and each side buffers a few.
