"""Installs minimr as a user without a checkout does, and runs it."""

import re
import shutil
import subprocess
import sys
import tomllib

import pytest
import requests
from helpers import ROOT

from minimr.util import platform_support

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def run_command(*arguments, **options):
    result = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    if not (shutil.which("uv") and (ROOT / ".git").exists()):
        pytest.skip("needs uv, and a git checkout")
    directory = tmp_path_factory.mktemp("dist")
    run_command("git", "clone", "-q", ROOT, directory / "clone")
    run_command("uv", "build", "-q", "-o", directory, directory / "clone")
    return {
        "wheel": next(directory.glob("*.whl")),
        "sdist": next(directory.glob("*.tar.gz")),
        "git": f"git+{(directory / 'clone').as_uri()}",
    }


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
@pytest.mark.parametrize("versions", ["lowest", "highest"])
def test_word_count_runs_and_the_page_loads(sources, tmp_path, source, versions):
    run_command("uv", "venv", "-q", "-p", sys.executable, "env", cwd=tmp_path)
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    direct = ["--resolution", "lowest-direct", *declared] if versions == "lowest" else []
    run_command("uv", "pip", "install", "-q", "-p", "env", sources[source], *direct, cwd=tmp_path)

    def run_installed(*arguments):
        return run_command(
            shutil.which("minimr", path=next(tmp_path.glob("env/[bS]*"))), *arguments, cwd=tmp_path
        )

    for name, line in {
        "wordcount": "the\t",
        "pagerank": "home\t0.3",
        "terasort": "apple\n",
    }.items():
        run_installed("example", name, name)
        assert line in run_installed("run", f"{name}/job.yaml")
    run_installed("example", "notebook")
    assert (tmp_path / "notebook" / "visits.ipynb").is_file()
    with platform_support.reserve_port() as port:
        keys = f"master: 127.0.0.1:{port}\ndata_dir: data\nworkers: 1\nweb_port: 0\n"
        (tmp_path / "cluster.yaml").write_text(keys)
        try:
            url = run_installed("up").split()[-1]
            page = requests.Session().get(url).text
            assert "worker-1" in page
            for asset in re.findall(r'"(/static/[^"]+)"', page):
                assert requests.get(url.partition("/?")[0] + asset).ok
        finally:
            run_installed("down")
    shutil.rmtree(tmp_path / "env")
