"""The pages for a lost log, another user's job and an unhealthy worker."""

import dataclasses
import socket

import pytest
from helpers import write_job

from minimr.client import Cluster, ReplicaStatus
from minimr.client.api.job import Job
from minimr.client.web.app import create_app
from minimr.client.web.tokens import TokenSigner


@pytest.fixture
def get_page(cluster, tmp_path):
    """Return a function that requests a page in this process, where API calls can be patched."""
    tokens = TokenSigner(tmp_path / "ui")
    client = create_app(cluster.config, tokens).test_client()
    with socket.socket() as unconnected:
        client.environ_base["minimr.socket"] = unconnected
        yield lambda path, user=cluster.user: client.get(f"{path}?token={tokens.issue_token(user)}")


@pytest.fixture
def job(cluster, tmp_path):
    cluster.fs.write_bytes("in", b"a\n")
    submitted = cluster.submit(write_job(tmp_path / "job"), "in")
    submitted.wait()
    return submitted


def test_lost_log_is_not_shown_as_empty(get_page, job, monkeypatch):
    path = f"/jobs/{job.id}/attempts/m_000000_0"
    assert "printed nothing" in get_page(path).text
    attempts = job.attempts()
    attempts[0] = dataclasses.replace(attempts[0], is_log_lost=True)
    monkeypatch.setattr(Job, "attempts", lambda *_, **__: attempts)
    text = get_page(path).text
    assert "The log was lost" in text and "printed nothing" not in text


def test_job_of_another_user_shows_only_its_summary(get_page, job, cluster):
    response = get_page(f"/jobs/{job.id}", "bob")
    assert response.status_code == 200 and "succeeded" in response.text
    assert f"Only {cluster.user} and the superuser" in response.text
    assert "job.py" not in response.text
    assert get_page(f"/jobs/{job.id}/attempts/m_000000_0", "bob").status_code == 403
    assert job.id in get_page("/jobs", "bob").text
    assert "job.py" in get_page(f"/jobs/{job.id}", "admin").text


def test_overview_shows_why_a_worker_is_unhealthy(get_page, cluster, monkeypatch):
    status = cluster.status()
    status.workers[0] = dataclasses.replace(
        status.workers[0], state="unhealthy", error="<data> is read-only"
    )
    monkeypatch.setattr(Cluster, "status", lambda _: status)
    text = get_page("/").text
    assert ">unhealthy<" in text and "&lt;data&gt; is read-only" in text and "2 of 3" in text


def test_overview_shows_the_lag_of_replicas_or_standbys(get_page, cluster, monkeypatch):
    status = cluster.status()
    monkeypatch.setattr(Cluster, "status", lambda _: status)
    status.metadata_replicas[:] = [ReplicaStatus("worker-2", "worker", False, 1234, True)]
    text = get_page("/").text
    assert "Metadata replicas" in text and ">behind<" in text and "1,234" in text
    status.masters.append(ReplicaStatus("lab-02:7070", "standby", False, None, False))
    text = get_page("/").text
    assert "lab-02:7070</div><td>standby" in text and ">down<" in text and "1,234" not in text
