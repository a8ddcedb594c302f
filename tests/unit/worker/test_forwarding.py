import asyncio
import socket

from minimr.rpc.credentials import ensure_credentials, read_credentials
from minimr.stubs.store_pb2 import Placement
from minimr.worker.blocks.forwarding import Forwarder


def test_forwarded_call_times_out_before_its_caller(tmp_path):
    """Otherwise a blocked disk at the chain's end makes the writer blame its healthy head."""
    ensure_credentials(key_file := str(tmp_path / "cluster.pem"))

    async def get_forwarded_timeout(address):
        forwarder = Forwarder(read_credentials(key_file))
        with forwarder.start_write(Placement(targets=[{"address": address}]), 600) as write:
            seconds = write._call.time_remaining()
        await forwarder.close()
        return seconds

    with socket.create_server(("127.0.0.1", 0)) as server:
        assert (
            400 < asyncio.run(get_forwarded_timeout(f"127.0.0.1:{server.getsockname()[1]}")) < 550
        )
