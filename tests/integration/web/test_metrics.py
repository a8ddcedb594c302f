"""`/metrics`, read by Prometheus's parser, its checker and its server."""

import contextlib
import json
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest
import requests
from helpers import wait_until, write_job
from prometheus_client.parser import text_string_to_metric_families

from minimr.client import Cluster
from minimr.client.web.address import build_page_url
from minimr.util import platform_support


def fetch_metrics(address, token):
    return requests.get(f"http://{address}/metrics", headers={"Authorization": f"Bearer {token}"})


def test_metrics_need_the_token_and_describe_the_cluster(gateway):
    for token in ("", "wrong", gateway.token[1:], "a=b"):
        response = fetch_metrics(gateway.address, token)
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert "minimr ui --token" in response.text
    text = fetch_metrics(gateway.address, gateway.token).text
    samples = [*family.samples for family in text_string_to_metric_families(text)]
    assert all(sample.name.startswith("minimr_") for sample in samples)
    assert [s.value for s in samples if s.name == "minimr_master_up"] == [1]
    slots = {s.labels["worker"]: s.value for s in samples if s.name == "minimr_worker_slots"}
    assert slots == {"worker-1": 2, "worker-2": 2, "worker-3": 2}


@contextlib.contextmanager
def run_prometheus(directory, address, token):
    """Yield a function that returns the values of a query."""
    scrape_config = {
        "job_name": "minimr",
        "scrape_interval": "1s",
        "authorization": {"credentials": token},
        "static_configs": [{"targets": [address]}],
    }
    (directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape_config]}))
    with platform_support.reserve_port() as port:
        command = [
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            f"--web.listen-address=127.0.0.1:{port}",
        ]

        def run_query(query):
            with contextlib.suppress(requests.RequestException):
                reply = requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": query})
                return [float(series["value"][1]) for series in reply.json()["data"]["result"]]

        with subprocess.Popen(command, cwd=directory) as process:
            try:
                yield run_query
            finally:
                process.kill()


@pytest.mark.slow
def test_prometheus_scrapes_the_gateway_and_accepts_its_output(tmp_path):
    with Cluster.embedded(2, replication=2, web_port=0) as cluster:
        cluster.launcher.restart_daemon("ui")
        url = urlsplit(build_page_url(cluster.config, cluster.user))
        address, token = url.netloc, parse_qs(url.query)["token"][0]
        cluster.fs.write_bytes("in", b"a\n")
        cluster.submit(write_job(tmp_path / "job"), "in", "out").wait()

        text = fetch_metrics(address, token).text
        check = subprocess.run(
            ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
        )
        assert (check.returncode, check.stderr.strip()) == (0, "")

        with run_prometheus(tmp_path, address, token) as run_query:
            wait_until(lambda: run_query('minimr_jobs{state="succeeded"}') == [1])
            wait_until(lambda: run_query("sum(minimr_worker_replicas)") == [4])
            cluster.kill("worker-2")
            wait_until(lambda: run_query('minimr_worker_up{worker="worker-2"}') == [0])
            wait_until(lambda: run_query("minimr_under_replicated_blocks") == [2])
            cluster.kill("worker-1")
            wait_until(lambda: not cluster.status().usable_workers)
            cluster.submit(write_job(tmp_path / "job"), "in")
            wait_until(lambda: run_query('minimr_jobs{state="queued"}') == [1])

        cluster.kill("master")
        response = fetch_metrics(address, token)
        assert response.status_code == 200 and response.text.endswith("minimr_master_up 0.0\n")
