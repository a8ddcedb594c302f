"""A compiled requirement on a worker that has neither a network route nor the wheel."""

import os
import subprocess
import sysconfig

import pytest
from helpers import MINIMR, write_job
from wheels import write_wheel

pytestmark = pytest.mark.slow

EXTENSION = """
#include <Python.h>
static PyObject *get_answer(PyObject *self, PyObject *unused) { return PyLong_FromLong(42); }
static PyMethodDef methods[] = {{"get_answer", get_answer, METH_NOARGS, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};
PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
"""
CODE = """
import os, native
def mapper(line):
    yield native.get_answer(), f"{native.__file__} {os.stat(native.__file__).st_mtime_ns}"
"""


@pytest.fixture
def run_offline(tmp_path):
    """Return a function that runs minimr in a network namespace that has only loopback."""
    namespace = f"minimr-{os.getpid()}-offline"
    (tmp_path / "cluster.yaml").write_text("{data_dir: data, workers: 1, replication: 1}")
    variables = {
        "MINIMR_CLUSTER": str(tmp_path / "cluster.yaml"),
        "XDG_CACHE_HOME": str(tmp_path / "cache"),
    }

    def run_command(*arguments, prefix=()):
        command = ["ip", "netns", "exec", namespace, *prefix, *MINIMR, *arguments]
        result = subprocess.run(
            command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    subprocess.run(["ip", "netns", "add", namespace], check=True)
    try:
        subprocess.run(["ip", "-n", namespace, "link", "set", "lo", "up"], check=True)
        yield run_command
        run_command("down")
    finally:
        subprocess.run(["ip", "netns", "delete", namespace], check=True)


def test_compiled_package_is_installed_once(tmp_path, run_offline):
    include_option, library = f"-I{sysconfig.get_path('include')}", tmp_path / "native.so"
    command = ["cc", "-shared", "-fPIC", include_option, "-xc", "-", "-o", library]
    subprocess.run(command, input=EXTENSION, text=True, check=True)
    tag = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
    write_wheel(tmp_path / "wheels", "native", files={"native.so": library.read_bytes()}, tag=tag)
    library.unlink()
    (tmp_path / "requirements.txt").write_text("--no-index\n--find-links wheels\nnative\n")
    job = write_job(tmp_path, CODE, "a\n", requirements="requirements.txt")
    hide_wheels = ["sh", "-c", 'mount -t tmpfs none wheels && exec "$@"', "sh"]
    run_offline("up", prefix=hide_wheels)
    run_offline("fs", "-put", "input", "input")

    first_output = run_offline("submit", job)

    assert first_output.startswith(f"42\t{tmp_path / 'data' / 'workers'}")
    assert run_offline("submit", job) == first_output  # The same file, with the same mtime.
    assert run_offline("fs", "-ls", ".minimr/environments").count(".zip") == 1
