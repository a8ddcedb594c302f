"""For each RPC of the master: valid requests, and field values that make them invalid."""

import copy
import math

import msgspec

from minimr.rpc.errors import VERSION_INFO
from minimr.stubs import admin_pb2, cluster_pb2, jobs_pb2, store_pb2

INT32_MAX, INT64_MAX = (1 << 31) - 1, (1 << 63) - 1
BAD_USERS = ["", "a/b", "..", "a\0", "u" * 5000]
BAD_PATHS = ["", "relative", "/a//b", "/a/../b", "/a\0", "/a/", "/" + "n" * 256, "/a" * 300]
BAD_IDS = ["", "a\0", "i" * 5000]
BAD_LEASE_IDS = [*BAD_IDS, "lease", "0" * 16 + "-" + "9" * 5000]
BAD_ENUM_VALUES = [-1, 99, INT32_MAX]
BAD_REPLICATIONS = [0, -1, 513, INT32_MAX]
BAD_SIZES = [0, -1, INT64_MAX]
NON_FINITE = [math.nan, math.inf, -math.inf]
NOT_PROTOBUF = [b"\xff\xff\xff", b"\x0a\x7ftruncated", b"\x00"]


def generate_variants(request, bad_values):
    """Yield a copy of `request` for each value of each dotted field path in `bad_values`."""
    for path, values in bad_values.items():
        *parents, name = path.split(".")
        for value in values:
            varied = target = copy.deepcopy(request)
            for parent in parents:
                target = target[int(parent)] if parent.isdecimal() else getattr(target, parent)
            if isinstance(value, list | dict):
                target.ClearField(name)
                target.MergeFrom(type(target)(**{name: value}))
            else:
                setattr(target, name, value)
            yield varied


def get_bad_content_values(prefix, content):
    (written,) = content.blocks
    return {
        f"{prefix}.replication": BAD_REPLICATIONS,
        f"{prefix}.block_size": BAD_SIZES,
        f"{prefix}.blocks": [[written, written]],
        f"{prefix}.blocks.0.block.id": [*BAD_IDS, "../block", "0" * 16 + "-1.0"],
        f"{prefix}.blocks.0.block.length": BAD_SIZES,
        f"{prefix}.blocks.0.worker_ids": [[], ["unknown-worker"]],
    }


def make_changes(lease_id, content):
    def vary_change(bad_values, **change):
        request = store_pb2.ChangeRequest(request_id="change", user="ann", **change)
        return generate_variants(request, {"request_id": BAD_IDS, "user": BAD_USERS, **bad_values})

    yield store_pb2.ChangeRequest(request_id="change", user="ann")
    yield from vary_change({}, open_lease={})
    yield from vary_change({"close_lease.id": BAD_LEASE_IDS}, close_lease={"id": lease_id})
    yield from vary_change(
        {"make_directory.path": BAD_PATHS}, make_directory={"path": "/user/ann/new"}
    )
    yield from vary_change(
        {"delete.path": BAD_PATHS, "delete.scope": BAD_ENUM_VALUES}, delete={"path": "/file"}
    )
    yield from vary_change(
        {"rename.source": BAD_PATHS, "rename.target": BAD_PATHS},
        rename={"source": "/file", "target": "/user/ann/new"},
    )
    attributes = {
        "path": BAD_PATHS,
        "mode": [-1, 0o2000, INT32_MAX],
        "owner": BAD_USERS,
        "group": BAD_USERS,
        "replication": BAD_REPLICATIONS,
        "modified_ms": [-INT64_MAX, INT64_MAX],
    }
    yield from vary_change(
        {f"set_attributes.{name}": values for name, values in attributes.items()},
        set_attributes={"path": "/file", "mode": 0o600},
    )
    yield from vary_change(
        {
            "commit_file.path": BAD_PATHS,
            "commit_file.if_exists": BAD_ENUM_VALUES,
            "commit_file.mode": [-1, INT32_MAX],
            **get_bad_content_values("commit_file.content", content),
        },
        commit_file={"path": "/file", "content": content, "if_exists": "REPLACE"},
    )


def make_valid_submit(content):
    return jobs_pb2.SubmitRequest(
        request_id="submit",
        user="ann",
        code_bundle={"spec": msgspec.msgpack.encode({"input": "/file"})},
        inputs=[{"path": "/file"}],
        side_files=[{"name": "side", "content": content}],
    )


def make_valid_java_submit():
    return jobs_pb2.SubmitRequest(
        request_id="java-submit",
        user="ann",
        code_bundle={"spec": msgspec.msgpack.encode({"jar": "job.jar"})},
        inputs=[{"path": "/file"}],
        side_files=[{"name": "job.jar", "path": "/file"}],
        java_splits=[{"ranges": [{"end": 10}]}],
        output="/user/ann/output",
    )


def make_submits(content):
    bad_options = [
        {"unknown_key": 1},
        {"input": []},
        {"input": {"range": 5}},
        {"reducers": -1},
        {"reducers": 10_001},
        {"encoding": "undefined"},
        *({"split_size": value} for value in (-1, "many", None, *NON_FINITE)),
        *({"timeout": value} for value in (-1, [], *NON_FINITE)),
        {"max_task_time": math.nan},
        {"steps": [{"input": "/file"}, {"split_size": -1}]},
        {"steps": [{"input": "/file", "steps": [{}]}]},
    ]
    bad_specs = [msgspec.msgpack.encode({"input": "/file"} | options) for options in bad_options]
    deeply_nested = b"\x81\xa6params\x81\xa1k" + b"\x91" * 500_000
    request = make_valid_submit(content)
    bad_values = {
        "request_id": BAD_IDS,
        "user": BAD_USERS,
        "output": BAD_PATHS[1:],
        "code_bundle.spec": [b"", b"\xc1", b"\x81\xa4name\xa1\xff", deeply_nested, *bad_specs],
        "code_bundle.code": [{name: b""} for name in ("", "/job.py", "../job.py", "a\0.py")],
        "inputs.0.path": BAD_PATHS,
        "inputs.0.id": [-1, 1, INT64_MAX],
        "inputs.0.source": [-1, 1, INT32_MAX],
        "inputs.0.is_intermediate": [True],
        "inputs.0.split_offsets": [[0], [-1], [2, 2], [3, 2], [10], [INT64_MAX]],
        "side_files": [[{"name": "side"}], [*request.side_files] * 2],
        "side_files.0.name": ["", "/side", "../side"],
        "side_files.0.path": ["/file"],
        "java_splits": [[{}]],
        **get_bad_content_values("side_files.0.content", content),
    }
    yield from generate_variants(request, bad_values)
    bad_java_values = {
        "code_bundle.spec": [msgspec.msgpack.encode({"jar": "job.jar", "steps": [{}]})],
        "output": [*BAD_PATHS[1:], "/", "/user", "/user/ann", "/file"],
        "overwrite": [True],
        "side_files": [[]],
        "inputs": [[], [{"content": content}]],
        "java_splits.0.ranges.0.input": [-1, 1, INT32_MAX],
        "java_splits.0.ranges.0.start": [-1, 11, INT64_MAX],
        "java_splits.0.ranges.0.end": [-1],
    }
    yield from generate_variants(make_valid_java_submit(), bad_java_values)


def make_registration(worker_id):
    peer = {"id": worker_id, "name": worker_id, "address": "127.0.0.1:1"}
    return cluster_pb2.WorkerMessage(
        registration={"version_info": VERSION_INFO, "peer": peer, "instance": "1", "slots": 1}
    )


def make_first_messages():
    yield cluster_pb2.WorkerMessage()
    yield cluster_pb2.WorkerMessage(heartbeat={})
    bad_values = {
        "registration.version_info.protocol": [0, -1],
        "registration.peer.id": BAD_IDS,
        "registration.peer.name": BAD_IDS,
        "registration.peer.address": ["", "127.0.0.1", "127.0.0.1:0", "127.0.0.1:99999"],
        "registration.instance": BAD_IDS,
        "registration.cluster_id": ["another"],
        "registration.slots": [0, -1, INT32_MAX],
    }
    yield from generate_variants(make_registration("new-worker"), bad_values)


def make_later_messages():
    """Yield worker messages that are invalid after `registration` and `inventory`."""
    yield from (
        cluster_pb2.WorkerMessage(),
        make_registration("again"),
        cluster_pb2.WorkerMessage(inventory={}),
    )
    id_lists = [[value] for value in BAD_IDS]
    bad_values = {
        **{f"heartbeat.disk.{name}": [-1] for name in ("capacity", "available", "used")},
        "heartbeat.progress": [{"attempt": value} for value in NON_FINITE],
        **{f"blocks.{name}": id_lists for name in ("stored", "corrupt", "deleted")},
        "completion.attempt_id": BAD_IDS,
        "copied.block_id": BAD_IDS,
        "verified.block_id": BAD_IDS,
    }
    yield from generate_variants(cluster_pb2.WorkerMessage(), bad_values)


def make_requests(job_id, file_id, lease_id, content):
    """Return the invalid requests by method. The store has ann's 10-byte file /file."""
    listings = {
        "user": BAD_USERS,
        "path": BAD_PATHS,
        "depth": BAD_ENUM_VALUES,
        "access": [-1, 8, INT32_MAX],
    }
    job_values = {
        "user": [*BAD_USERS[1:], "bob"],
        "job_id": [*BAD_IDS, "job_000000_0000"],
        "wait_seconds": [-1, 1e300, *NON_FINITE],
    }
    new_block = {"id": f"{lease_id}.9", "length": 1}
    bad_block_ids = ["", f"{lease_id}.x", f"{lease_id}0.1", f"{lease_id}.0"]
    admin_request = admin_pb2.AdminRequest(user="admin")
    return {
        "Cluster/Handshake": generate_variants(VERSION_INFO, {"protocol": [0, -1, INT32_MAX]}),
        "Cluster/Status": [],  # Its request has no fields.
        "Cluster/Attach": make_first_messages(),
        "Store/List": generate_variants(
            store_pb2.ListRequest(user="ann", path="/user/ann"), listings
        ),
        "Store/Change": make_changes(lease_id, content),
        "Store/ChangeBatch": [store_pb2.ChangeRequests(requests=[{}] * n) for n in (0, 257)],
        "Store/LocateBatch": [store_pb2.LocateRequests(requests=[{}] * n) for n in (0, 257)],
        "Store/Place": generate_variants(
            store_pb2.PlaceRequest(lease_id=lease_id, blocks=[new_block], replication=1),
            {
                "blocks": [
                    [],
                    [new_block] * 2,
                    *([new_block, {"id": block_id, "length": 1}] for block_id in bad_block_ids),
                    *([{"id": new_block["id"], "length": length}] for length in BAD_SIZES),
                ],
                "lease_id": BAD_LEASE_IDS,
                "replication": BAD_REPLICATIONS,
                "written": [[""]],
            },
        ),
        "Store/Renew": generate_variants(store_pb2.Lease(), {"id": BAD_LEASE_IDS}),
        "Store/Locate": generate_variants(
            store_pb2.LocateRequest(user="ann", file_id=file_id),
            {
                "user": BAD_USERS[1:],
                "file_id": BAD_SIZES,
                "offset": [-1, INT64_MAX],
                "blocks": [-1, INT32_MAX],
            },
        ),
        "Admin/Check": generate_variants(
            store_pb2.ListRequest(user="ann", path="/user/ann"), listings
        ),
        "Admin/Drain": generate_variants(
            admin_pb2.DrainRequest(user="admin", worker="scripted"),
            {"user": [*BAD_USERS, "ann"], "worker": [*BAD_IDS, "unknown"]},
        ),
        "Admin/Forget": generate_variants(
            admin_pb2.ForgetRequest(request_id="forget", user="admin", worker="scripted"),
            {"request_id": BAD_IDS, "user": [*BAD_USERS, "ann"], "worker": [*BAD_IDS, "unknown"]},
        ),
        "Admin/Balance": generate_variants(
            admin_pb2.BalanceRequest(
                request_id="balance", user="admin", bandwidth=1, threshold_percent=10
            ),
            {
                "request_id": BAD_IDS,
                "user": [*BAD_USERS, "ann"],
                "bandwidth": [0, -1],
                "threshold_percent": [0, -1, 101, *NON_FINITE],
            },
        ),
        "Admin/Backup": generate_variants(admin_request, {"user": [*BAD_USERS, "ann"]}),
        "Admin/Purge": generate_variants(admin_request, {"user": [*BAD_USERS, "ann"]}),
        "Admin/ListRefusedWorkers": [],  # Its request has no fields.
        "Store/GetQuota": generate_variants(
            store_pb2.QuotaRequest(user="ann", name="ann"),
            {"user": [*BAD_USERS, "bob"], "name": BAD_USERS},
        ),
        "Admin/AddUsers": [
            admin_pb2.AddUsersRequest(user=user, credential_ids=credential_ids)
            for user, credential_ids in (
                ("ann", {"bob": "1"}),
                ("admin", {}),
                ("admin", {"bob": ""}),
                *(
                    ("admin", {"bob": "1", name: "2"})
                    for name in (*BAD_USERS, "admin", "supergroup", "NUL")
                ),
            )
        ],
        "Admin/ListUsers": generate_variants(admin_request, {"user": [*BAD_USERS, "ann"]}),
        "Admin/Revoke": generate_variants(
            admin_pb2.RevokeRequest(user="admin"),
            {"name": [*BAD_IDS, "ann"], "worker": [*BAD_IDS, "scripted"]},
        ),
        "Admin/SetQuota": generate_variants(
            admin_pb2.SetQuotaRequest(user="admin", name="ann"),
            {
                "user": [*BAD_USERS, "ann"],
                "name": [*BAD_USERS, "nobody"],
                "space_limit": [-2],
                "file_limit": [-2],
            },
        ),
        "Admin/Audit": generate_variants(
            admin_pb2.AuditRequest(user="admin"), {"user": [*BAD_USERS, "ann"], "limit": [-1]}
        ),
        "Jobs/Submit": make_submits(content),
        "Jobs/List": generate_variants(jobs_pb2.ListJobsRequest(), {"user": BAD_USERS}),
        **{
            f"Jobs/{method}": generate_variants(
                jobs_pb2.JobRequest(job_id=job_id, user="ann"), job_values
            )
            for method in (
                "Get",
                "Kill",
                "Release",
                "Attempts",
                "GetSubmission",
                "Stages",
                "LocateMapOutputs",
            )
        },
    }
