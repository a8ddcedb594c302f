"""Calls every RPC of the master and of a worker as each kind of principal."""

import contextlib
import copy
import types
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from account_helpers import connect_as_new_user, connect_as_superuser
from google_crc32c import value as crc32c
from grpc_health.v1 import health_pb2
from helpers import wait_until

from minimr.client import Cluster
from minimr.errors import PermissionDeniedError
from minimr.job.spec import JobSpec
from minimr.master.server.access import AccessSigner
from minimr.rpc import MASTER_SERVER_NAME, WORKER_SERVER_NAME, tokens, transport
from minimr.rpc.certificates import issue_credentials
from minimr.rpc.errors import VERSION_INFO, decode_error
from minimr.rpc.master_client import MasterClient, generate_request_id
from minimr.rpc.principal import Principal, Role
from minimr.stubs import admin_pb2, cluster_pb2, faults_pb2, jobs_pb2, metadata_pb2, store_pb2

CALLERS = ["admin", "worker", "owner", "other user", "own task", "other task", "revoked user"]
MEMBERS = {"admin", "worker", "owner", "other user"}
OWNER = {"admin", "owner"}
OWN_TASK = {"admin", "own task"}
ADMIN = {"admin"}
# The callers that each RPC accepts when its request concerns the owner's file, lease or job.
MASTER_RPCS = {
    "Cluster/Handshake": MEMBERS | {"own task", "other task"},
    "Cluster/Status": MEMBERS,
    "Cluster/Attach": {"admin", "worker"},
    "Store/List": OWNER,
    "Store/Change": OWNER,
    "Store/ChangeBatch": OWNER,
    "Store/Place": OWNER,
    "Store/Renew": OWNER,
    "Store/Locate": OWNER | OWN_TASK,
    "Store/LocateBatch": OWNER | OWN_TASK,
    "Store/GetQuota": OWNER,
    "Jobs/Submit": OWNER,
    "Jobs/Get": OWNER,
    "Jobs/List": OWNER | {"other user"},
    "Jobs/Kill": OWNER,
    "Jobs/Release": OWNER,
    "Jobs/Attempts": OWNER,
    "Jobs/GetSubmission": OWNER,
    "Jobs/Stages": OWNER,
    "Jobs/LocateMapOutputs": OWN_TASK,
    "Admin/Check": OWNER,
    "Admin/ListRefusedWorkers": MEMBERS,
    "Admin/Drain": ADMIN,
    "Admin/Forget": ADMIN,
    "Admin/Balance": ADMIN,
    "Admin/Backup": ADMIN,
    "Admin/Purge": ADMIN,
    "Admin/AddUsers": ADMIN,
    "Admin/ListUsers": ADMIN,
    "Admin/Revoke": ADMIN,
    "Admin/SetQuota": ADMIN,
    "Admin/Audit": ADMIN,
}
# Each request has a token that the master gave to the owner or to the owner's task.
WORKER_RPCS = {
    "Blocks/Read": OWNER,
    "Blocks/Write": OWNER,
    "Tasks/Fetch": OWN_TASK,
    "Tasks/ReadLog": OWNER,
    "Diagnosis/Probe": ADMIN,
    "Faults/Set": ADMIN,
    "Faults/Get": ADMIN,
    **{f"Metadata/{method}": ADMIN for method in ("Append", "Install", "Vote", "Download")},
}


def get_followers(client):
    return client.connection.call_unary(
        client.connection.cluster.Status, store_pb2.Empty()
    ).followers


def block_forever(key, values):
    __import__("threading").Event().wait()


def submit_blocked_job(user):
    """Return a job whose reduce is running, and its attempts."""
    job = user.submit({"input": "secret", "reducer": block_forever, "speculation": False})
    return job, wait_until(lambda: len(attempts := job.attempts()) == 2 and attempts)


@pytest.fixture(scope="module")
def lab():
    settings = {"slots": 3, "superuser": "admin", "task_isolation": "none", "worker_timeout": 60}
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster.embedded(1, **settings))
        admin = stack.enter_context(connect_as_superuser(cluster))
        ann, bob, rex = (
            stack.enter_context(connect_as_new_user(cluster, name))
            for name in ("ann", "bob", "rex")
        )
        admin.admin.add_users(["spare"])
        for user in (ann, bob):
            user.fs.write_bytes("secret", b"answer\n")
        finished_job = ann.submit({"input": "secret"})
        finished_job.wait()
        (job, attempts), (other_job, _) = submit_blocked_job(ann), submit_blocked_job(bob)
        admin.admin.revoke_user("rex")
        # The worker has a replica to download, and the second term makes the first an old one.
        cluster.restart("master")
        wait_until(lambda: any(f.is_in_sync for f in get_followers(admin)))
        # A follower can be in sync before its worker has registered. The tests do not retry.
        wait_until(lambda: cluster.status().workers[0].state == "live")
        # A dead worker, to forget. Its stream has ended when the call returns.
        registration = cluster_pb2.WorkerRegistration(
            version_info=VERSION_INFO,
            peer={"id": "scripted", "name": "scripted-worker", "address": "127.0.0.1:1"},
            instance="1",
            slots=1,
        )
        messages = [cluster_pb2.WorkerMessage(registration=registration)]
        list(admin.connection.cluster.Attach(iter(messages), timeout=30))

        def connect_as(*identity):
            credentials = issue_credentials(admin.connection.credentials, Principal(*identity))
            client = MasterClient(cluster.config.master, credentials, print)
            return stack.enter_context(contextlib.closing(client))

        yield types.SimpleNamespace(
            cluster=cluster,
            admin=admin,
            ann=ann,
            bob=bob,
            job=job,
            attempts=attempts,
            finished_job=finished_job,
            worker=cluster.status().workers[0],
            connect_as=connect_as,
            clients={
                "admin": admin.connection,
                "worker": connect_as(Role.WORKER, "", "1"),
                "owner": ann.connection,
                "other user": bob.connection,
                "own task": connect_as(Role.TASK, job.id),
                "other task": connect_as(Role.TASK, other_job.id),
                "revoked user": rex.connection,
            },
        )


def make_master_requests(lab, user):
    """Return a valid request for each RPC, in the name of `user`."""
    lease_id = lab.ann.connection.request_change("ann", open_lease={}).id
    listing = store_pb2.ListRequest(user=user, path="/user/ann/secret")
    running, finished = (
        jobs_pb2.JobRequest(user=user, job_id=job.id) for job in (lab.job, lab.finished_job)
    )
    change = store_pb2.ChangeRequest(
        request_id=generate_request_id(),
        user=user,
        make_directory={"path": "/user/ann/new", "parents": True},
    )
    locate = store_pb2.LocateRequest(user=user, file_id=lab.ann.fs.stat("secret").id)
    return {
        "Cluster/Handshake": VERSION_INFO,
        "Cluster/Status": store_pb2.Empty(),
        "Cluster/Attach": None,
        "Store/List": listing,
        "Store/Change": change,
        "Store/ChangeBatch": store_pb2.ChangeRequests(requests=[change]),
        "Store/Place": store_pb2.PlaceRequest(
            lease_id=lease_id, blocks=[{"id": f"{lease_id}.0", "length": 1}], replication=1
        ),
        "Store/Renew": store_pb2.Lease(id=lease_id),
        "Store/Locate": locate,
        "Store/LocateBatch": store_pb2.LocateRequests(requests=[locate]),
        "Store/GetQuota": store_pb2.QuotaRequest(user=user, name="ann"),
        "Jobs/Submit": jobs_pb2.SubmitRequest(
            request_id=generate_request_id(),
            user=user,
            code_bundle={"spec": JobSpec(input="secret", reducers=0).encode()},
            inputs=[{"path": "/user/ann/secret"}],
        ),
        "Jobs/Get": running,
        "Jobs/List": jobs_pb2.ListJobsRequest(user=user),
        "Jobs/Kill": finished,
        "Jobs/Release": finished,
        "Jobs/Attempts": running,
        "Jobs/GetSubmission": running,
        "Jobs/Stages": running,
        "Jobs/LocateMapOutputs": running,
        "Admin/Check": listing,
        "Admin/ListRefusedWorkers": store_pb2.Empty(),
        "Admin/Drain": admin_pb2.DrainRequest(user=user, worker=lab.worker.name, cancel=True),
        "Admin/Forget": admin_pb2.ForgetRequest(
            request_id=generate_request_id(), user=user, worker="scripted"
        ),
        "Admin/Balance": admin_pb2.BalanceRequest(
            request_id="balance", user=user, bandwidth=1, threshold_percent=10, stop=True
        ),
        "Admin/Backup": admin_pb2.AdminRequest(user=user),
        "Admin/Purge": admin_pb2.AdminRequest(user=user),
        "Admin/AddUsers": admin_pb2.AddUsersRequest(user=user, credential_ids={"new": "2"}),
        "Admin/ListUsers": admin_pb2.AdminRequest(user=user),
        "Admin/Revoke": admin_pb2.RevokeRequest(user=user, name="spare"),
        "Admin/SetQuota": admin_pb2.SetQuotaRequest(user=user, name="ann"),
        "Admin/Audit": admin_pb2.AuditRequest(user=user, limit=1),
    }


def make_worker_requests(lab):
    ann, task = lab.ann.connection, lab.clients["own task"]
    requests = make_master_requests(lab, "ann")
    (located,) = ann.store.Locate(requests["Store/Locate"]).blocks
    chain = ann.store.Place(requests["Store/Place"])
    outputs = task.jobs.LocateMapOutputs(jobs_pb2.JobRequest(job_id=lab.job.id))
    *_, page = ann.jobs.Attempts(requests["Jobs/Attempts"])
    map_attempt, reduce_attempt = lab.attempts
    leadership = {"cluster_id": lab.admin.settings.cluster_id, "term": 1, "leader": "a:1"}
    return {
        "Blocks/Read": store_pb2.ReadRequest(
            ranges=[{"block_id": located.block.id, "chunks": 1, "token": located.token}]
        ),
        "Blocks/Write": store_pb2.Packet(
            data=b"x",
            lengths=[1],
            checksums=[crc32c(b"x")],
            blocks=requests["Store/Place"].blocks,
            chain=chain,
        ),
        "Tasks/Fetch": jobs_pb2.FetchRequest(
            job_id=lab.job.id, attempt_ids=[map_attempt.id], token=outputs.token
        ),
        "Tasks/ReadLog": jobs_pb2.LogRequest(
            job_id=lab.job.id, attempt_id=reduce_attempt.id, token=page.log_token
        ),
        "Diagnosis/Probe": cluster_pb2.Addresses(),
        "Faults/Set": faults_pb2.FaultState(),
        "Faults/Get": store_pb2.Empty(),
        # An old term, which the worker answers and ignores.
        "Metadata/Append": metadata_pb2.AppendRequest(leadership=leadership),
        "Metadata/Vote": metadata_pb2.VoteRequest(leadership=leadership, is_trial=True),
        "Metadata/Install": metadata_pb2.SnapshotChunk(
            header={"leadership": leadership}, is_last=True
        ),
        "Metadata/Download": store_pb2.Empty(),
    }


def is_accepted(channel, method, request):
    """Return True if the call succeeds, and False if it is denied. Fail on any other error."""
    messages = [] if request is None else [request.SerializeToString()]
    path = method if method.startswith("/") else f"/minimr.{method}"
    try:
        replies = list(channel.stream_stream(path)(iter(messages), timeout=30))
    except grpc.RpcError as error:
        assert isinstance(decode_error(error), PermissionDeniedError), (
            method,
            decode_error(error),
            error,
        )
        return False
    # A batch reports the refusal of one request in its reply.
    if method == "Store/ChangeBatch":
        errors = store_pb2.ChangeErrors.FromString(*replies).errors
        assert {error.code for error in errors.values()} <= {PermissionDeniedError.code}
        return not errors
    if method == "Store/LocateBatch":
        return bool(store_pb2.LocatedFiles.FromString(*replies).files[0].blocks)
    return True


def get_master_channel(lab, client):
    return client.channels.get_channel(lab.cluster.config.master, MASTER_SERVER_NAME)


def test_the_table_has_every_rpc():
    modules = (admin_pb2, cluster_pb2, faults_pb2, jobs_pb2, metadata_pb2, store_pb2)
    services = [*module.DESCRIPTOR.services_by_name.values() for module in modules]
    methods = {
        f"{service.name}/{method.name}" for service in services for method in service.methods
    }
    assert methods == MASTER_RPCS.keys() | WORKER_RPCS.keys()


@pytest.mark.parametrize("caller", CALLERS)
def test_master_accepts_only_the_callers_in_the_table(lab, caller):
    channel = get_master_channel(lab, lab.clients[caller])
    requests = make_master_requests(lab, "admin" if caller == "admin" else "")
    accepted = {method for method in MASTER_RPCS if is_accepted(channel, method, requests[method])}
    assert accepted == {method for method, callers in MASTER_RPCS.items() if caller in callers}


@pytest.mark.parametrize("caller", ["worker", "other user", "other task", "revoked user"])
@pytest.mark.parametrize("claimed_name", ["ann", "admin"])
def test_claiming_another_name_gives_no_access(lab, caller, claimed_name):
    channel = get_master_channel(lab, lab.clients[caller])
    requests = make_master_requests(lab, claimed_name)
    named = [method for method, request in requests.items() if hasattr(request, "user")]
    assert [method for method in named if is_accepted(channel, method, requests[method])] == []


@pytest.mark.parametrize("caller", CALLERS)
def test_worker_accepts_only_the_callers_in_the_table(lab, caller):
    channel = lab.clients[caller].channels.get_channel(lab.worker.address)
    requests = make_worker_requests(lab)
    accepted = {method for method in WORKER_RPCS if is_accepted(channel, method, requests[method])}
    assert accepted == {method for method, callers in WORKER_RPCS.items() if caller in callers}


def test_token_is_valid_only_for_its_own_operation(lab):
    channel = lab.ann.connection.channels.get_channel(lab.worker.address)
    requests = make_worker_requests(lab)
    read, write = requests["Blocks/Read"], requests["Blocks/Write"]
    (other_file,) = lab.bob.fs.get_block_status("secret")
    assert is_accepted(channel, "Blocks/Write", write)
    longer, forwarded = copy.deepcopy(write), copy.deepcopy(write)
    longer.blocks[0].length = 2
    forwarded.chain.targets.append(write.chain.targets[0])
    assert not is_accepted(channel, "Blocks/Write", longer)
    assert not is_accepted(channel, "Blocks/Write", forwarded)
    (own_range,) = read.ranges
    other_range = copy.deepcopy(own_range)
    other_range.block_id = other_file.blocks[0].block.id
    for ranges in ([{"block_id": own_range.block_id, "chunks": 1}], [own_range, other_range]):
        assert not is_accepted(channel, "Blocks/Read", store_pb2.ReadRequest(ranges=ranges))


def test_worker_fetches_only_the_job_of_a_prefetch_command(lab):
    channel = lab.clients["worker"].channels.get_channel(lab.worker.address)
    request = make_worker_requests(lab)["Tasks/Fetch"]
    for job in (lab.job, lab.finished_job):
        command = cluster_pb2.WorkerCommand(prefetch={"job_id": job.id})
        AccessSigner(lab.admin.connection.credentials).sign_command(command)
        request.token = command.prefetch.outputs.token
        assert is_accepted(channel, "Tasks/Fetch", request) == (job is lab.job)


def test_token_expires():
    holder = Principal(Role.USER, "ann", "1")
    token = tokens.create_token(b"key", holder, "read", now_ms=1000)
    expiry_ms = 1000 + tokens.TOKEN_LIFETIME_MS
    assert tokens.is_token_valid(b"key", holder, "read", expiry_ms - 1, token)
    assert not tokens.is_token_valid(b"key", holder, "read", expiry_ms, token)
    assert not tokens.is_token_valid(b"key", holder, "read", 1000, b"\x7f" + token[1:])


def test_user_cannot_commit_the_blocks_of_another_lease(lab):
    block_id = make_master_requests(lab, "ann")["Store/Place"].blocks[0].id
    block = {"block": {"id": block_id, "length": 1}, "worker_ids": [lab.worker.id]}
    content = {"blocks": [block], "replication": 1, "block_size": 1}
    with pytest.raises(PermissionDeniedError, match="does not belong to the user bob"):
        lab.bob.connection.request_change(
            "bob", commit_file={"path": "/user/bob/x", "content": content}
        )


def test_task_credential_ends_with_its_job(lab):
    channel = get_master_channel(lab, lab.connect_as(Role.TASK, lab.finished_job.id))
    assert not is_accepted(channel, "Store/Locate", make_master_requests(lab, "")["Store/Locate"])


def test_revocation_applies_to_open_connections_and_kills_the_jobs(lab):
    with connect_as_new_user(lab.cluster, "eve") as eve:
        eve.fs.write_bytes("secret", b"line\n")
        request = store_pb2.LocateRequest(file_id=eve.fs.stat("secret").id)
        (located,) = eve.connection.store.Locate(request).blocks
        read = store_pb2.ReadRequest(
            ranges=[{"block_id": located.block.id, "chunks": 1, "token": located.token}]
        )
        channel = eve.connection.channels.get_channel(lab.worker.address)
        assert is_accepted(channel, "Blocks/Read", read)
        job = eve.submit({"input": "secret", "reducer": block_forever})

        lab.admin.admin.revoke_user("eve")
        with pytest.raises(PermissionDeniedError, match="has been revoked"):
            eve.fs.ls(".")
        wait_until(lambda: not is_accepted(channel, "Blocks/Read", read))
        assert lab.admin.job(job.id).status().state == "KILLED"

        with connect_as_new_user(lab.cluster, "eve") as reinstated:
            assert reinstated.fs.read_bytes("secret") == b"line\n"
        with pytest.raises(PermissionDeniedError, match="has been revoked"):
            eve.fs.ls(".")


@pytest.mark.parametrize(
    ("role", "server_name", "is_trusted"),
    [
        (Role.WORKER, WORKER_SERVER_NAME, True),
        (Role.WORKER, MASTER_SERVER_NAME, False),
        (Role.USER, WORKER_SERVER_NAME, False),
        (Role.USER, MASTER_SERVER_NAME, False),
        (Role.TASK, WORKER_SERVER_NAME, False),
    ],
)
def test_only_a_worker_certificate_can_serve_and_only_as_a_worker(
    lab, role, server_name, is_trusted
):
    cluster_key = lab.admin.connection.credentials
    credentials = issue_credentials(cluster_key, Principal(role, server_name, "1"))
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([credentials[:2]]))
    server.start()
    with contextlib.closing(transport.ChannelPool(cluster_key)) as channels:
        method = channels.get_channel(f"127.0.0.1:{port}", server_name).unary_unary("/a/b")
        code = method.future(b"", timeout=30).code()
    server.stop(None)
    assert code == (grpc.StatusCode.UNIMPLEMENTED if is_trusted else grpc.StatusCode.UNAVAILABLE)


def test_health_check_is_open_to_every_current_credential(lab):
    def is_healthy(caller):
        channel = get_master_channel(lab, lab.clients[caller])
        return is_accepted(channel, "/grpc.health.v1.Health/Check", health_pb2.HealthCheckRequest())

    assert [caller for caller in CALLERS if not is_healthy(caller)] == ["revoked user"]


def test_what_an_account_creates_is_private_and_stays_out_of_other_homes(lab):
    lab.ann.fs.write_bytes("/shared/solution", b"answer")
    assert [lab.ann.fs.stat(path).mode for path in (".", "/shared", "/shared/solution")] == [
        0o700,
        0o700,
        0o600,
    ]
    with pytest.raises(PermissionDeniedError):
        lab.bob.fs.read_bytes("/shared/solution")
    with pytest.raises(PermissionDeniedError, match="home directory of this account is /user/bob"):
        lab.bob.fs.mkdir("/user/next-year")
    with pytest.raises(PermissionDeniedError, match="cannot act as admin"):
        Cluster(lab.bob.config, "admin", None)
