"""The installation of an archive of `requirements`."""

import hashlib
import io
import zipfile

import pytest

from minimr.errors import TaskError
from minimr.job.environments import Platform, install_environment, make_archive_name
from minimr.stubs.jobs_pb2 import InputFile
from minimr.util.directory_cache import DirectoryCache


def test_failed_or_cancelled_installation_leaves_no_entry(tmp_path):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as packages:
        packages.writestr("first.py", "")
        packages.writestr("second.py", "")
    data, cache = buffer.getvalue(), DirectoryCache(tmp_path, 1 << 20)
    name = make_archive_name(Platform.detect_current(), hashlib.sha256(data).hexdigest())

    def list_installed(content, *arguments):
        with install_environment(
            cache, InputFile(name=name), lambda _: io.BytesIO(content), *arguments
        ) as directory:
            return sorted(path.name for path in directory.iterdir())

    def cancel_after_first_file():
        if any(tmp_path.glob("*/first.py")):
            raise TaskError("cancelled")

    with pytest.raises(TaskError, match="does not match its SHA-256"):
        list_installed(data + b"x")
    with pytest.raises(TaskError, match="cancelled"):
        list_installed(data, cancel_after_first_file)
    assert not any(path.is_dir() for path in tmp_path.iterdir())
    assert list_installed(data) == list_installed(b"unread") == ["first.py", "second.py"]
