"""A personal account's tasks, on a worker that runs without privileges."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import types
from pathlib import Path

import pytest
from account_helpers import connect_as_new_user
from helpers import EXAMPLES, run_minimr, wait_until, write_job
from java_helpers import JAVA_MARKS, build_jar
from wheels import write_wheel

import minimr
from minimr.client import Cluster
from minimr.errors import MinimrError
from minimr.util.temporary_directories import remove_tree
from minimr.worker.sandbox.support import describe_missing_sandbox

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(describe_missing_sandbox()), reason=describe_missing_sandbox()),
]

SECRET = "value-of-a-worker-variable"


def build_unprivileged_python(directory, variables):
    """Return a Python command that drops root, and give `directory` to the resulting user.

    It runs as `nobody` if that user can import minimr, and otherwise without capabilities.
    """
    if os.geteuid():
        return [sys.executable]
    account = pytest.importorskip("pwd").getpwnam("nobody")
    # A virtual environment's symlink may lead through root's home, so PYTHONPATH replaces it.
    packages = [sysconfig.get_path("purelib"), str(Path(minimr.__file__).parent.parent)]
    search_path = os.pathsep.join([variables["PYTHONPATH"], *packages])
    command = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}"]
    command += ["--clear-groups", "env", f"PYTHONPATH={search_path}"]
    command += [os.path.realpath(sys.executable)]
    probe = [*command, "-P", "-c", "import minimr.worker.sandbox.policy"]
    if subprocess.run(probe, capture_output=True).returncode:
        return ["setpriv", "--bounding-set=-all", "--inh-caps=-all", sys.executable]
    for path in (directory, *directory.rglob("*")):
        os.chown(path, account.pw_uid, account.pw_gid)
    return command


@pytest.fixture(scope="module")
def lab():
    """One worker. Its key and data are beside a module on its PYTHONPATH, which tasks can read."""
    directory = Path(tempfile.mkdtemp())
    settings = {"superuser": "admin", "replication": 1, "user_scratch_space": "40MiB"}
    with Cluster.embedded(workers=0, worker_timeout=60, **settings) as cluster:
        root = directory / "site"
        (root / "data").mkdir(parents=True)
        (root / "site_module.py").write_text("VALUE = 7")
        shutil.copy(cluster.config.key_file, root / "cluster.pem")
        options = {"master": cluster.config.master, "key_file": "cluster.pem", "data_dir": "data"}
        (root / "cluster.yaml").write_text(json.dumps(options))
        variables = {name: value for name, value in os.environ.items() if "XDG_" not in name}
        variables |= {"HOME": str(directory), "PYTHONPATH": str(root), "WORKER_SECRET": SECRET}
        command = [*build_unprivileged_python(directory, variables), "-P", "-m", "minimr.worker"]
        command += ["--name=w", "--slots=2", f"--parent-pid={os.getpid()}"]
        worker = subprocess.Popen(command, cwd=root, env=variables)
        try:
            with (
                connect_as_new_user(cluster, "ann") as ann,
                connect_as_new_user(cluster, "bob") as bob,
            ):
                wait_until(lambda: cluster.status().workers)
                for user in (ann, bob):
                    user.fs.write_bytes("input", b"a b a\n")
                yield types.SimpleNamespace(
                    ann=ann,
                    bob=bob,
                    root=root,
                    data=root / "data" / "workers" / "w",
                    worker_pid=worker.pid,
                    cluster_file=Path(cluster.config.data_dir, "users", "ann", "cluster.yaml"),
                )
        finally:
            worker.terminate()
            worker.wait()
            remove_tree(directory)


def submit_code(user, directory, code, **keys):
    return user.submit(write_job(directory, code, max_attempts=1, **keys), input="input")


def run_code(user, directory, code, **keys):
    job = submit_code(user, directory, code, **keys)
    job.wait()
    return dict(job.iter_pairs())


@pytest.fixture
def other_job(lab, tmp_path):
    """A job of another user, which runs until the test ends."""
    code = "import threading\ndef mapper(line):\n print('started')\n threading.Event().wait()"
    job = submit_code(lab.bob, tmp_path / "other", code)
    wait_until(lambda: any("started" in attempt.log for attempt in job.attempts(logs=True)))
    yield job
    job.kill()


def test_task_cannot_access_the_worker_or_another_job(lab, other_job, tmp_path):
    key, pid = str(lab.root / "cluster.pem"), lab.worker_pid
    other_code = next((lab.data / "jobs" / other_job.id / "code").glob("*.py"))
    statements = [
        f"open({key!r})",
        f"open({str(next((lab.data / 'blocks').glob('*-*.*')))!r})",
        f"open({str(other_code)!r})",
        f"open('/proc/{pid}/environ').read()",
        f"open('/proc/{pid}/mem')",
        f"os.kill({pid}, 0)",
        f"open({str(lab.root / 'new')!r}, 'w')",
        f"open({str(lab.root / 'site_module.py')!r}, 'a')",
        f"os.link({key!r}, 'key')",
        f"os.chmod({key!r}, 0o644)",
        "os.symlink('/dev/null', '../../../planted.out')",
        "os.unlink(os.readlink('/proc/self/fd/2'))",
    ]
    code = f"""
        import os, site_module
        def mapper(line):
            for statement in {statements!r}:
                try:
                    exec(statement)
                    yield statement, "allowed"
                except OSError as error:
                    yield statement, "denied" if error.errno in (1, 13, 18) else str(error)
            yield "environment", open("/proc/self/environ").read() + str(os.environ)
            yield "site_module", str(site_module.VALUE)
    """
    results = run_code(lab.ann, tmp_path / "job", code)
    assert SECRET not in results.pop("environment")
    assert results == dict.fromkeys(statements, "denied") | {"site_module": "7"}


def test_ordinary_operations_work(lab, tmp_path):
    (tmp_path / "side").mkdir()
    (tmp_path / "side" / "data.txt").write_text("side")
    shutil.make_archive(tmp_path / "bundle", "zip", tmp_path / "side")
    code = """
        import multiprocessing, os, shutil, subprocess, tempfile
        def mapper(line):
            with tempfile.TemporaryDirectory() as directory:
                shutil.copytree("bundle.zip", f"{directory}/copy")
                yield "copy", open(f"{directory}/copy/data.txt").read()
            script = "echo 'echo b; echo a' > run.sh; chmod +x run.sh; touch x; ./run.sh | sort"
            yield "shell", subprocess.check_output(script, shell=True, text=True)
            yield "timeout", str(subprocess.call(["timeout", "0.01", "sleep", "60"]))
            with multiprocessing.Pool(1) as pool:
                yield "pool", str(pool.map(abs, [-1, -2]))
    """
    results = run_code(lab.ann, tmp_path, code, archives=["bundle.zip"])
    assert results == {"copy": "side", "shell": "a\nb\n", "timeout": "124", "pool": "[1, 2]"}


def test_named_output_is_written(lab, tmp_path):
    code = "def mapper(line, ctx):\n ctx.write('lines', line, 1)\n yield line, 2"
    lab.ann.submit(write_job(tmp_path, code), "input", "named").wait()
    parts = [lab.ann.fs.read_bytes(part.path) for part in lab.ann.fs.ls("named/lines")]
    assert b"".join(parts) == b"a b a\t1\n"


def test_streaming_job_runs(lab):
    job = lab.ann.submit(EXAMPLES / "streaming_wordcount" / "job.yaml", "input", "streaming")
    job.wait()
    assert job.read() == b"a\t2\nb\t1\n"


@pytest.mark.parametrize("name", ["tokenizer", "numexpr"])  # The second needs a new interpreter.
def test_requirements_are_readable_but_not_writable(lab, tmp_path, monkeypatch, name):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    write_wheel(tmp_path / "wheels", name, files={f"{name}.py": "__version__ = '9.0'"})
    code = f"""
        import {name} as package
        def mapper(line):
            try:
                open(package.__file__, "a")
            except PermissionError:
                yield line, package.__version__
    """
    requirements = ["--no-index", "--find-links wheels", name]
    assert run_code(lab.ann, tmp_path, code, requirements=requirements) == {"a b a": "9.0"}


@JAVA_MARKS[1]
def test_jar_runs_in_the_sandbox_in_a_new_and_in_a_spare_jvm(lab, tmp_path):
    source = (EXAMPLES / "java_wordcount" / "WordCount.java").read_text()
    check = f"""try {{ new java.io.FileReader("{lab.root / "cluster.pem"}").close();
        throw new IllegalStateException("The key is readable.");
        }} catch (java.io.FileNotFoundException expected) {{}}
        context.write("""
    assert "context.write(" in source
    (tmp_path / "WordCount.java").write_text(source.replace("context.write(", check, 1))
    jar = build_jar(tmp_path, tmp_path / "WordCount.java")
    for output in ("new", "spare"):
        variables = {"MINIMR_CLUSTER": str(lab.cluster_file)}
        run_minimr("hadoop", "jar", jar, "WordCount", "input", output, env=variables)
        assert lab.ann.fs.read_bytes(f"{output}/part-r-00000") == b"a\t2\nb\t1\n"
        wait_until(lambda: list(lab.data.glob(".minimr-spare-jvm/*")))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("file = open('large', 'wb'); file.write(bytes(50 << 20))", "user_scratch_space"),
        ("file = tempfile.TemporaryFile(); file.write(bytes(50 << 20))", "user_scratch_space"),
        ("os.makedirs('d/' * 150)", "user_scratch_space"),
        ("os.system('for i in $(seq 300); do sleep 600 & done')", "more than 256 processes"),
    ],
)
def test_job_over_a_limit_fails_alone(lab, other_job, tmp_path, statement, message):
    code = f"import os, tempfile, time\ndef mapper(line):\n {statement}\n time.sleep(600)"
    job = submit_code(lab.ann, tmp_path / "job", code)
    with pytest.raises(MinimrError, match=message):
        job.wait()
    wait_until(lambda: not (lab.data / "jobs" / job.id).exists())
    assert [attempt.state for attempt in other_job.attempts()] == ["RUNNING"]
