"""The side file cache, archives, file modes and directories in the store."""

import shutil
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest
from helpers import run_and_get_error, run_and_get_output, write_job

from minimr.client.runners.local_attempt import create_local_attempt
from minimr.engine.context import TaskEnvironment
from minimr.errors import InvalidArgumentError
from minimr.job.spec import JobSpec
from minimr.stubs.cluster_pb2 import Assignment
from minimr.stubs.jobs_pb2 import InputFile, Stage

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs sh and symlinks")

CORRUPTIONS = {
    "emptied": lambda path: path.write_bytes(b""),
    "changed": lambda path: path.write_bytes(b"DATA"),
    "deleted": lambda path: path.unlink(),
    "renamed": lambda path: path.rename(path.with_name("other")),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("is_archive", [False, True])
def test_corrupt_cache_entry_is_fetched_again_once(tmp_path, corruption, is_archive):
    source, opened = tmp_path / "source", []
    source.write_bytes(b"data")
    if is_archive:
        with zipfile.ZipFile(source, "w") as archive:
            archive.writestr("sub/member", "data")
    environment = TaskEnvironment(
        tmp_path, tmp_path / "cache", 1 << 20, lambda file: opened.append(file) or source.open("rb")
    )
    stage = Stage(side_files=[InputFile(name="side", is_archive=is_archive)])
    member = "sub/member" if is_archive else ""

    def read_side_file():
        with create_local_attempt(JobSpec(), Assignment(stage=stage), environment) as context:
            context.install_side_files()
            return Path("side", member).read_bytes()

    assert read_side_file() == read_side_file() == b"data" and len(opened) == 1
    CORRUPTIONS[corruption](tmp_path / "cache" / "0" / member)
    assert read_side_file() == read_side_file() == b"data" and len(opened) == 2


@posix_only
def test_every_shipped_file_is_executable(tmp_path):
    (tmp_path / "run.sh").write_text("#!/bin/sh\n./up.sh | tools/copy.sh | sort\n")
    (tmp_path / "up.sh").write_text("#!/bin/sh\ntr a-z A-Z\n")
    with zipfile.ZipFile(tmp_path / "tools.zip", "w") as archive:
        archive.writestr("copy.sh", "#!/bin/sh\ncat\n")
    options = {"files": ["run.sh", "up.sh"], "archives": "tools.zip#tools"}
    assert (
        run_and_get_output(tmp_path, "", "b\na\n", mapper={"command": "run.sh"}, **options)
        == "A\t\nB\t\n"
    )


@posix_only
def test_tarred_virtual_environment_provides_the_interpreter(tmp_path):
    venv.create(tmp_path / "built", symlinks=True)
    (next(tmp_path.glob("built/lib/*/site-packages")) / "only_here.py").write_text("WORD = 'ok'")
    with tarfile.open(tmp_path / "env.tgz", "w:gz") as tar:
        tar.add(tmp_path / "built", ".")
    shutil.rmtree(tmp_path / "built")
    options = {"mapper": {"command": "env/bin/python job.py"}, "archives": "env.tgz#env"}
    code = "import only_here\nprint(only_here.WORD)"
    assert run_and_get_output(tmp_path, code, {"a": "x", "b": "x"}, **options) == "ok\t\n" * 2


@posix_only
def test_archive_member_is_not_written_through_a_symlink(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(outside)
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("link/file"))
    assert "a.tar is not a usable" in run_and_get_error(tmp_path, inputs="x", archives="a.tar")
    assert not any(outside.iterdir())


def test_directory_in_the_store_is_shipped(cluster, tmp_path):
    for path in ("in", "lookup/a", "lookup/sub/b"):
        cluster.fs.write_bytes(path, path.encode())
    code = "def mapper(line): yield open('lookup/a').read(), open('alias/sub/b').read()"
    uri = f"hdfs://{cluster.fs.make_absolute('lookup')}"
    job = cluster.submit(write_job(tmp_path, code, files=[f"{uri}/", f"{uri}#alias"]), "in")
    job.wait()
    assert job.read() == b"lookup/a\tlookup/sub/b\n"
    with pytest.raises(InvalidArgumentError, match=r"side file \S+absent does not exist"):
        cluster.submit(write_job(tmp_path, code, files=f"{uri}/absent"), "in")
