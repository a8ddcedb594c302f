"""The administrator's commands, and the clients that use the files that they write."""

import contextlib
import functools
import json
import subprocess
import sys

import fsspec
import pytest
import requests
import yaml
from helpers import MINIMR, run_minimr, wait_until

from minimr import config
from minimr.client import Cluster
from minimr.client.api.admin import Admin
from minimr.client.api.credential_files import UserDirectory
from minimr.client.local.gateway import find_gateway_address, get_gateway_directory
from minimr.client.web.tokens import TokenSigner
from minimr.errors import InvalidArgumentError, MinimrError, PermissionDeniedError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def lab():
    with Cluster.embedded(
        workers=1, superuser="admin", user="admin", task_isolation="none", web_port=0
    ) as cluster:
        yield cluster


@pytest.fixture
def run_as_admin(lab, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    return functools.partial(run_minimr, "--cluster", lab.launcher.cluster_file, cwd=tmp_path)


def get_user_name(directory):
    with Cluster.connect(directory / "cluster.yaml") as client:
        return client.user


def test_roster_is_added_extended_and_replaced(run_as_admin, lab, tmp_path):
    (tmp_path / "roster.csv").write_text("Name,Login\nAnn Lee,ann\n")
    arguments = "admin", "add-user", "--roster", "roster.csv", "--output", "out"
    assert "Added 1 user: ann." in run_as_admin(*arguments).out
    ann = tmp_path / "out" / "ann"
    assert sorted(path.name for path in ann.iterdir()) == ["cluster.yaml", "user.pem"]
    assert sys.platform == "win32" or (ann / "user.pem").stat().st_mode & 0o777 == 0o600
    assert yaml.safe_load((ann / "cluster.yaml").read_text()) == {
        "master": lab.config.master,
        "key_file": "user.pem",
        "web_port": 0,
        "task_isolation": "none",
    }
    with Cluster.connect(ann / "cluster.yaml") as old_client:
        output = run_as_admin(*arguments, "bob").out
        assert "Added 1 user: bob." in output and "account already: ann." in output
        old_client.fs.write_bytes("kept", b"x")
        assert "Replaced" in run_as_admin(*arguments, "--replace").out
        with pytest.raises(PermissionDeniedError, match="revoked"):
            old_client.fs.ls("kept")
    assert run_minimr("fs", "-cat", "kept", cwd=ann).out == "x"
    run_as_admin("admin", "revoke-user", "ann")
    assert "revoked account: ann." in run_as_admin(*arguments).out


@pytest.mark.parametrize(
    ("names", "message"),
    [(["Eve", "eve"], "only in case"), (["eve", "admin"], "reserved"), (["../eve"], "cannot name")],
)
def test_refused_names_leave_no_account_and_no_file(lab, tmp_path, names, message):
    with pytest.raises(InvalidArgumentError, match=message):
        lab.admin.write_user_files(names, tmp_path)
    assert not list(tmp_path.iterdir())
    assert "eve" not in [account.name.lower() for account in lab.admin.list_users()]


@pytest.mark.parametrize(
    ("owner", "method", "outcome"),
    [
        (UserDirectory, "write_pending_file", "exists"),
        (Admin, "_register_credentials", "exists"),
        (UserDirectory, "commit_pending_file", "recovered"),
    ],
)
def test_failed_replacement_locks_nobody_out(lab, tmp_path, monkeypatch, owner, method, outcome):
    def raise_disk_error(*_):
        raise OSError("disk full")

    lab.admin.write_user_files(["cy"], tmp_path, replace=True)
    with monkeypatch.context() as patch, pytest.raises((OSError, MinimrError), match="disk full"):
        patch.setattr(owner, method, raise_disk_error)
        lab.admin.write_user_files(["cy"], tmp_path, replace=True)
    assert lab.admin.write_user_files(["cy"], tmp_path) == {"cy": outcome}
    assert get_user_name(tmp_path / "cy") == "cy"


def test_files_of_another_cluster_or_user_are_kept(lab, tmp_path):
    run_minimr("init", tmp_path / "lab", "--master", "127.0.0.1")
    lab.admin.write_user_files(["dan"], tmp_path)
    (tmp_path / "dan").rename(tmp_path / "don")
    for name in ("lab", "don"):
        with pytest.raises(InvalidArgumentError, match="another output directory"):
            lab.admin.write_user_files([name], tmp_path, replace=True)
    with pytest.raises(InvalidArgumentError, match="another output directory"):
        lab.admin.add_worker(tmp_path / "lab")
    assert get_user_name(tmp_path / "don") == "dan"
    run_minimr("admin", "add-worker", "--output", "worker", cwd=tmp_path / "lab")  # No master.
    settings = config.load_config(tmp_path / "lab" / "worker" / "cluster.yaml")
    assert (settings.name, settings.user) == ("lab", "")


def test_quotas_are_set_and_removed(run_as_admin, lab, tmp_path):
    def get_limits():
        account = next(each for each in lab.admin.list_users() if each.name == "fay")
        return account.quota_bytes, account.max_files

    lab.admin.write_user_files(["fay"], tmp_path)
    run_as_admin("admin", "set-quota", "fay", "none", "--files", "7")
    assert get_limits() == (None, 7)
    run_as_admin("hdfs", "dfsadmin", "-setSpaceQuota", "2k", "/user/fay/")
    run_as_admin("hdfs", "dfsadmin", "-clrQuota", "/user/fa*")
    assert get_limits() == (2048, None)
    result = run_as_admin("hdfs", "dfsadmin", "-setQuota", "9", "/user", "/user/fay", expect=1)
    assert "follow the owner" in result.err and get_limits() == (2048, 9)
    accounts = json.loads(run_as_admin("admin", "list-users", "--json").out)
    assert ("fay", 2048) in [(account["name"], account["quota_bytes"]) for account in accounts]
    for size in ("-1", "lots", "999999999t"):
        with pytest.raises(InvalidArgumentError, match="not a valid quota"):
            lab.admin.set_quota("fay", size)


def test_audit_log_is_ordered_filtered_and_escaped(run_as_admin, lab, tmp_path):
    lab.admin.write_user_files(["gus"], tmp_path)
    with Cluster.connect(tmp_path / "gus" / "cluster.yaml") as gus:
        for name in ("first", "second", "a\u202e\u2028\x9b"):
            gus.fs.mkdir(name)
    lines = run_as_admin("admin", "audit", "--user", "gus", "--limit", "2").out.splitlines()
    assert [line.split()[2:] for line in lines[1:]] == [
        ["ok", "user", "gus", "mkdir", "/user/gus/second"],
        ["ok", "user", "gus", "mkdir", r"/user/gus/a\u202e\u2028\x9b"],
    ]
    (entry,) = lab.admin.read_audit_log(text="gus/first")
    assert (entry.user, entry.refusal) == ("gus", None)


def test_commands_act_as_the_user_of_the_credential(run_as_admin, lab, tmp_path, monkeypatch):
    lab.admin.write_user_files(["hal"], tmp_path)
    run_as_user = functools.partial(run_minimr, cwd=tmp_path / "hal")
    assert "the user hal" in run_as_user("doctor").out
    assert "started by hal" in run_as_user("fsck").out
    assert "can_sandbox" in json.loads(run_as_user("status", "--json").out)["workers"][0]
    for command in ("up", "down", "master"):
        assert "needs cluster.pem" in run_as_user(command, expect=1).err
    assert "needs a worker.pem" in run_as_user("worker", expect=1).err
    monkeypatch.setenv("MINIMR_USER", "admin")
    store = fsspec.filesystem("minimr", cluster=str(tmp_path / "hal" / "cluster.yaml"))
    store.pipe("/user/hal/file", b"x")
    assert lab.fs.stat("/user/hal/file").owner == "hal"


@contextlib.contextmanager
def start_process(directory, *arguments):
    with subprocess.Popen(
        [*MINIMR, *arguments], cwd=directory, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def test_users_of_one_login_have_separate_gateways(run_as_admin, lab, tmp_path):
    lab.admin.write_user_files(["ivy", "jon"], tmp_path)
    ivy, jon = (config.load_config(tmp_path / name / "cluster.yaml") for name in ("ivy", "jon"))

    def get_home_directory(settings, token):
        address = wait_until(lambda: find_gateway_address(settings))
        parameters = {"op": "GETHOMEDIRECTORY", "user.name": "admin", "delegation": token}
        return requests.get(f"http://{address}/webhdfs/v1/", parameters).json().get("Path")

    with start_process(tmp_path / "ivy", "ui"), start_process(tmp_path / "jon", "ui"):
        wait_until(lambda: find_gateway_address(jon))
        jon_token = run_minimr("ui", "--token", cwd=tmp_path / "jon").out.strip()
        admin_token = TokenSigner(get_gateway_directory(ivy)).issue_token("admin")
        assert get_home_directory(jon, jon_token) == "/user/jon"
        assert get_home_directory(ivy, jon_token) is None
        assert get_home_directory(ivy, admin_token) == "/user/ivy"


def test_revoked_worker_exits_with_the_reason(run_as_admin, lab, tmp_path):
    run_as_admin("admin", "add-worker", "--output", "pc")
    with start_process(tmp_path / "pc", "worker", "--name", "pc", "--data-dir", "disk") as worker:
        wait_until(lambda: [w.state for w in lab.status().workers] == ["live", "live"])
        assert "PROBLEM" not in run_minimr("doctor", cwd=tmp_path / "pc").out
        assert "worker.pem of pc." in run_as_admin("admin", "revoke-worker", "pc").out
        assert "worker.pem has been revoked" in worker.communicate(timeout=60)[1]
        assert worker.returncode == 1
