"""Errors keep their type and message across gRPC, and a protocol mismatch names both versions."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from minimr import errors
from minimr.rpc import PROTOCOL, transport
from minimr.rpc.credentials import ensure_credentials, read_credentials
from minimr.rpc.errors import abort_on_error, decode_error
from minimr.rpc.master_client import MasterClient
from minimr.stubs.cluster_pb2 import VersionInfo
from minimr.stubs.store_pb2 import ErrorDetail

# These codes are part of the wire protocol. Changing one requires a new PROTOCOL.
EXPECTED_TYPES = {
    "unknown": errors.MinimrError,
    "invalid_argument": errors.InvalidArgumentError,
    "master_unreachable": errors.MasterUnreachableError,
    "retryable": errors.RetryableError,
    "cluster_mismatch": errors.ClusterMismatchError,
    "storage_unavailable": errors.StorageUnavailableError,
    "data_corruption": errors.DataCorruptionError,
    "disk_full": errors.DiskFullError,
    "task_error": errors.TaskError,
    "non_retryable_job_error": errors.NonRetryableJobError,
    "job_failed": errors.JobFailed,
    "quota_exceeded": errors.QuotaExceededError,
    "permission_denied": errors.PermissionDeniedError,
    "path_error": errors.PathError,
    "path_not_found": errors.PathNotFoundError,
    "path_exists": errors.PathExistsError,
    "path_is_directory": errors.PathIsDirectoryError,
    "path_not_directory": errors.PathNotDirectoryError,
    "directory_not_empty": errors.DirectoryNotEmptyError,
}


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    file = str(tmp_path_factory.mktemp("credentials") / "cluster.pem")
    ensure_credentials(file)
    return read_credentials(file)


def call_server(credentials, method_name, request=b"", raised_error=None):
    """Call a server whose method `Fail` raises `raised_error`, and return the decoded error."""

    async def raise_error(_, context):
        async with abort_on_error(context):
            raise raised_error

    async def serve_and_call():
        server, port = transport.create_server("127.0.0.1:0", credentials, "", [])
        handlers = {"Fail": grpc.unary_unary_rpc_method_handler(raise_error)}
        server.add_generic_rpc_handlers(
            [grpc.method_handlers_generic_handler("minimr.Cluster", handlers)]
        )
        await server.start()
        try:
            async with transport.open_aio_channel(f"127.0.0.1:{port}", credentials) as channel:
                with pytest.raises(grpc.RpcError) as caught:
                    await channel.unary_unary(f"/minimr.Cluster/{method_name}")(request, timeout=20)
            return decode_error(caught.value)
        finally:
            await server.stop(None)

    return asyncio.run(serve_and_call())


def test_every_error_class_has_its_own_pinned_code():
    classes = {v for v in vars(errors).values() if isinstance(v, type) and issubclass(v, Exception)}
    assert classes == set(EXPECTED_TYPES.values())
    assert errors.ERROR_TYPES_BY_CODE == EXPECTED_TYPES


@pytest.mark.parametrize("error_type", EXPECTED_TYPES.values())
def test_error_keeps_its_type_and_message_across_grpc(credentials, error_type):
    arguments = ("/é", "detail") if issubclass(error_type, errors.PathError) else ("message é",)
    error = error_type(*arguments)
    decoded = call_server(credentials, "Fail", raised_error=error)
    assert (type(decoded), str(decoded)) == (error_type, str(error))


def test_subclass_is_decoded_by_its_inherited_code_not_by_its_name(credentials):
    class RenamedError(errors.RetryableError):
        pass

    decoded = call_server(credentials, "Fail", raised_error=RenamedError("starting"))
    assert type(decoded) is errors.RetryableError


def test_unknown_code_is_decoded_as_the_base_class_with_its_message(credentials):
    class NewerError(errors.MinimrError):
        code = "added_in_a_later_release"

    decoded = call_server(credentials, "Fail", raised_error=NewerError("message"))
    assert (type(decoded), str(decoded)) == (errors.MinimrError, "message")


def test_protocol_1_client_receives_a_version_mismatch(credentials):
    request = VersionInfo(protocol=1, version="0.1.0").SerializeToString()
    message = str(call_server(credentials, "Greet", request))
    assert f"(protocol {PROTOCOL}) and this machine runs 0.1.0 (protocol 1)" in message


def test_client_reports_the_version_mismatch_of_a_protocol_1_master(credentials):
    def reject_version(request, context):
        detail = ErrorDetail(code="BadInput", arguments=[f"Expected 1, not {request.protocol}."])
        context.set_trailing_metadata([("minimr-problem-bin", detail.SerializeToString())])
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, detail.code)

    handlers = {
        "Greet": grpc.unary_unary_rpc_method_handler(reject_version, VersionInfo.FromString)
    }
    server = grpc.server(
        ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("minimr.Cluster", handlers)]
    )
    port = server.add_secure_port(
        "127.0.0.1:0", grpc.ssl_server_credentials([credentials[:2]], credentials.certificate, True)
    )
    server.start()
    try:
        with (
            contextlib.closing(MasterClient(f"127.0.0.1:{port}", credentials, print)) as client,
            pytest.raises(errors.MinimrError, match=f"Expected 1, not {PROTOCOL}"),
        ):
            client.perform_handshake(20)
    finally:
        server.stop(None)
