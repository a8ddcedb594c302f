"""The trash, quotas and the commands for grading, as a personal account sees them."""

import functools
import hashlib
import itertools
import json

import pytest
from account_helpers import add_user, connect_as_superuser
from helpers import run_minimr

from minimr.client import Cluster
from minimr.client.cli.hadoop.shell import run_shell
from minimr.stubs.admin_pb2 import AuditRequest, SetQuotaRequest

pytestmark = pytest.mark.slow
SOURCE = b"def mapper(line):\n    yield line, 1\n"
_user_numbers = itertools.count()


@pytest.fixture(scope="module")
def lab():
    settings = {"superuser": "admin", "task_isolation": "none", "trash_interval": "1h"}
    with Cluster.embedded(1, replication=1, **settings) as cluster:
        yield cluster


@pytest.fixture
def admin(lab):
    with connect_as_superuser(lab) as client:
        yield client


@pytest.fixture
def student(lab, tmp_path, monkeypatch):
    cluster_file = add_user(lab, f"student{next(_user_numbers)}")
    monkeypatch.setenv("MINIMR_CLUSTER", str(cluster_file))
    monkeypatch.chdir(tmp_path)
    with Cluster.connect(cluster_file) as client:
        client.fs.write_bytes("a", b"old\n")
        yield client


@pytest.fixture
def run_fs(capsys):
    def run_command(line, expect=0):
        exit_code = run_shell(line.split())
        text = "".join(capsys.readouterr())
        assert exit_code == expect, text
        return text

    return run_command


def set_quota(admin, name, **limits):
    request = SetQuotaRequest(user="admin", name=name, **limits)
    admin.connection.call_unary(admin.connection.admin.SetQuota, request)


def test_removed_file_can_be_restored_until_it_is_expunged(student, admin, run_fs):
    fs, home = student.fs, f"/user/{student.user}"
    target = f"{home}/.Trash/Current{home}/a"
    assert run_fs("-rm a") == f"Moved: '{fs.to_uri('a')}' to trash at: {fs.to_uri(target)}\n"
    run_fs(f"-cp {target} b")
    assert student.submit({"input": home, "reducers": 0}).wait().state == "SUCCEEDED"
    assert student.job(student.jobs()[-1].id).get_submission().inputs.file_count == 1
    assert run_fs("-rm -skipTrash b") == "Deleted b\n"
    run_fs("-expunge")
    assert fs.read_bytes(*fs.glob(f".Trash/[0-9]*{home}/a")) == b"old\n"
    run_fs("-expunge -immediate")
    assert fs.ls(".Trash") == []
    request = AuditRequest(user="admin", name=student.user)
    pages = admin.connection.call_streaming(admin.connection.admin.Audit, request)
    entries = {(entry.action, entry.detail) for page in pages for entry in page.entries}
    assert entries >= {("trash", f"{home}/a -> {target}"), ("expunge", "immediate")}


def test_count_shows_quotas_for_a_home_directory(student, admin, run_fs):
    set_quota(admin, student.user, space_limit=100, file_limit=10)
    assert run_fs("-count -q .").split() == ["10", "8", "100", "96", "1", "1", "4", "."]
    assert run_fs("-count -u a").split() == ["none", "inf", "none", "inf", "a"]
    set_quota(admin, student.user, space_limit=1, file_limit=-1)
    assert run_fs("-count -u -h .").split() == ["none", "inf", "1", "-3", "."]


@pytest.mark.parametrize(
    "line", ["-put x b", "-put -f x a", "-cp a b", "-appendToFile x a", "-moveFromLocal x b"]
)
def test_write_above_the_quota_loses_nothing(student, admin, run_fs, tmp_path, line):
    set_quota(admin, student.user, space_limit=6)
    (tmp_path / "x").write_bytes(b"new data\n")
    assert f"The space quota of {student.user} is exceeded" in run_fs(line, expect=1)
    assert [entry.name for entry in student.fs.ls()] == ["a"]
    assert student.fs.read_bytes("a") == b"old\n"
    assert (tmp_path / "x").read_bytes() == b"new data\n"
    assert student.fs.get_quota().space_used == 4


def test_grader_sees_inputs_and_code_after_a_restart(lab, student, tmp_path):
    (tmp_path / "job.py").write_bytes(SOURCE)
    (tmp_path / "job.yaml").write_text("input: a\nmapper: job.py:mapper\nparams: {limit: 3}\n")
    job = student.submit("job.yaml")
    job.wait()
    lab.launcher.stop_daemons(["master"])
    lab.launcher.restart_daemon("master")
    environment = {"MINIMR_CLUSTER": str(lab.launcher.cluster_file), "MINIMR_USER": "admin"}
    run_as_admin = functools.partial(run_minimr, "job", env=environment)

    listing = json.loads(run_as_admin("list", "--user", student.user, "--json").out)
    assert [status["id"] for status in listing] == [job.id]
    status = json.loads(run_as_admin("status", job.id, "--json").out)
    assert status["inputs"]["files"] == [{"path": f"/user/{student.user}/a", "length": 4}]
    assert status["code"]["params"] == {"limit": 3}
    assert hashlib.sha256(SOURCE).hexdigest() in run_as_admin("status", job.id).out
    assert SOURCE.decode() in run_as_admin("code", job.id).out
    run_as_admin("code", job.id, "--output", "saved")
    assert (tmp_path / "saved/job.py").read_bytes() == SOURCE
    assert "not empty" in run_as_admin("code", job.id, "--output", "saved", expect=1).err

    assert "0 jobs" in run_as_admin("release", "--all").out
    assert "1 job." in run_minimr("job", "release", "--all").out
    assert student.fs.get_quota().space_used == 4


def test_small_side_files_are_retained_with_the_code(student, tmp_path):
    contents = {"map.py": b"print(input())\n", "large": bytes(2 << 20)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    mapper = {"command": "python3 map.py"}
    job = student.submit({"input": "a", "mapper": mapper, "files": "large"})
    job.wait()
    assert job.read_code() == {"map.py": contents["map.py"]}
    assert {file.name: file.sha256 for file in job.get_submission().code.files} == {
        name: hashlib.sha256(content).hexdigest() for name, content in contents.items()
    }
