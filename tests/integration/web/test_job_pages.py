"""The pages of jobs, in headless Chromium."""

import contextlib
import json
import threading

import pytest
from browser_helpers import HOSTILE_TEXT
from helpers import EXAMPLES, Barrier, run_minimr, wait_until, write_job

from minimr.client import Cluster
from minimr.client.api.job import Job
from minimr.client.api.report import JobReport
from minimr.client.web.app import create_app
from minimr.client.web.pages import base
from minimr.client.web.server import create_server
from minimr.client.web.tokens import TokenSigner
from minimr.job.spec import JobSpec, Repeat
from minimr.stubs.jobs_pb2 import MAP, REDUCE, Attempt, JobStatus, StageStatus

pytestmark = pytest.mark.slow

# Returns the words of up to 20 letters that are on two lines.
FIND_BROKEN_WORDS = """
    const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
    const range = new Range(), words = [];
    while (walker.nextNode()) {
        for (const match of walker.currentNode.data.matchAll(/\\b\\w{2,20}\\b/g)) {
            range.setStart(walker.currentNode, match.index);
            range.setEnd(walker.currentNode, match.index + match[0].length);
            const [first, ...others] = range.getClientRects();
            if (others.some((rect) => rect.top > first.top && rect.left < first.left)) {
                words.push(match[0]);
            }
        }
    }
    return words;
"""


def check_layout(page, screenshot_name):
    """Assert that no text became markup, and that the page fits half a laptop's screen."""
    page.save_screenshots(screenshot_name)
    assert not page.count_elements("main img") and "hacked" not in page.driver.title
    page.set_viewport(683)
    assert page.run_script(FIND_BROKEN_WORDS) == []
    assert page.run_script("return document.documentElement.scrollWidth") <= 683
    page.set_viewport(1366)


@pytest.fixture
def open_page(page, tmp_path):
    """Opens a page of a gateway in this process, where API calls can be patched."""
    tokens, ports = TokenSigner(tmp_path / "ui"), {}
    with contextlib.ExitStack() as stack:

        def open_path(cluster, path, user=None):
            if cluster not in ports:
                server = create_server(("127.0.0.1", 0), create_app(cluster.config, tokens))
                server.prepare()
                threading.Thread(target=server.serve, daemon=True).start()
                stack.callback(server.stop)
                ports[cluster] = server.bind_addr[1]
            token = tokens.issue_token(user or cluster.user)
            page.driver.get(f"http://127.0.0.1:{ports[cluster]}{path}?token={token}")

        yield open_path
        page.driver.get("about:blank")


def list_row_keys(page):
    return page.run_script(
        "return [...document.querySelectorAll('tr[data-key]')].map(r => r.dataset.key)"
    )


@pytest.mark.minimr(workers=1, slots=1, replication=1, superuser="admin", user="ann")
def test_jobs_are_filtered_and_only_owners_may_kill(
    minimr_cluster, page, open_page, tmp_path, barrier, monkeypatch
):
    cluster, cluster_file = minimr_cluster, minimr_cluster.launcher.cluster_file
    job_file = write_job(tmp_path, f"def mapper(n): {barrier.code}", input={"range": 1})
    running = cluster.submit(job_file, name="word_frequencies of Shakespeare")
    barrier.wait_for(1)
    cluster.kill("worker-1")  # Otherwise the later jobs would start, by preemption.
    wait_until(lambda: not cluster.status().usable_workers)
    queued = cluster.submit(job_file, name="inverted_index")
    with Cluster.connect(cluster_file, user=HOSTILE_TEXT) as other:
        other_ids = [other.submit(job_file, name=f"{HOSTILE_TEXT} {n}").id for n in range(3)][::-1]
    assert (queued.status().state, queued.status().is_queued) == ("RUNNING", True)

    open_page(cluster, "/jobs", "admin")
    wait_until(lambda: page.count_elements("[data-post]") == 5)
    open_page(cluster, "/jobs")
    assert page.count_elements("[data-post]") == 2
    assert page.get_text(f"[data-key={queued.id}] .badge") == "queued"
    check_layout(page, "jobs")

    monkeypatch.setattr(base, "_PAGE_SIZE", 2)
    page.driver.find_element("name", "name").send_keys("IMG SRC")
    page.driver.find_element("css selector", "[name=user] option:nth-child(2)").click()
    page.driver.find_element("css selector", "option[value=queued]").click()
    page.run_script("return refreshPage()")
    wait_until(lambda: list_row_keys(page) == other_ids[:2])
    page.click_element("Next")
    wait_until(lambda: list_row_keys(page) == other_ids[2:])
    page.run_script("return refreshPage()")
    values = page.run_script(
        "return [...new FormData(document.querySelector('main form')).values()]"
    )
    assert values == ["IMG SRC", HOSTILE_TEXT, "queued"] and list_row_keys(page) == other_ids[2:]
    page.click_element(other_ids[2])
    page.wait_for_text("and the superuser can see")
    assert not page.count_elements("[data-post]")
    check_layout(page, "job-restricted")

    open_page(cluster, "/jobs")
    page.driver.find_element("css selector", "option[value=running]").click()
    wait_until(lambda: list_row_keys(page) == [running.id])
    page.click_element("Kill")
    page.answer_alert()
    assert running.wait(check=False).state == "KILLED"


@pytest.mark.minimr(workers=1, slots=1, replication=1)
def test_job_list_command_shows_and_selects_queued_jobs(minimr_cluster, tmp_path):
    minimr_cluster.kill("worker-1")
    wait_until(lambda: not minimr_cluster.status().usable_workers)
    job_file = write_job(tmp_path, input={"range": 1})
    queued, killed = (minimr_cluster.submit(job_file, name=name) for name in ("a\x1b[2J", "Other"))
    killed.kill()
    env = {"MINIMR_CLUSTER": str(minimr_cluster.launcher.cluster_file)}
    _, row = run_minimr("job", "list", "--state", "queued", env=env).out.splitlines()
    assert queued.id in row and "RUNNING (queued)" in row and "a\\x1b[2J" in row
    (status,) = json.loads(run_minimr("job", "list", "--name", "oth", "--json", env=env).out)
    assert (status["id"], status["state"], status["is_queued"]) == (killed.id, "KILLED", False)


def test_pagerank_shows_its_rounds_and_its_retained_result(cluster, page, open_page, tmp_path):
    cluster.fs.put(EXAMPLES / "pagerank" / "input", "links")
    job = cluster.submit(EXAMPLES / "pagerank" / "job.yaml", "links", name="pagerank")
    job.wait()
    stages = job.list_stages()
    open_page(cluster, f"/jobs/{job.id}")
    page.wait_for_text(f"{len(stages)} stages", ".metadata")
    assert (
        page.count_elements("svg .stage") == len(stages) and page.count_elements("svg .step") == 3
    )
    assert job.read().decode().splitlines()[0] in page.get_text("#result")
    check_layout(page, "job-pagerank")
    page.click_element("Download")
    download = tmp_path / "downloads" / f"{job.id}.txt"
    wait_until(lambda: download.exists() and download.read_bytes() == job.read())

    page.click_element("step 2 of 3, round 4", "#stages")
    page.wait_for_text("step 2 of 3, round 4", "#selection")
    assert set(list_row_keys(page)[len(stages) :]) == {
        a.name for a in job.attempts() if a.stage == 4
    }
    assert f"{stages[4].seconds:.2f} s" in page.get_text(".stages [aria-current]")
    check_layout(page, "job-round")
    page.click_element("s5_r_000000_0")
    page.wait_for_text("step 2 of 3, round 4", ".metadata")
    check_layout(page, "attempt")

    job.release()
    page.click_element(job.id)
    page.wait_for_text("its result has been released", "#result")
    page.click_element("step 2", "#stages")
    page.wait_for_text("only step 2.", "#selection")
    assert page.count_elements("svg .stage") == len(stages) - 2


def test_style_sheets_do_not_resize_the_bars_of_the_timeline(cluster, page, open_page, monkeypatch):
    report = make_large_report(worker_count=2, round_count=1)
    report.attempts[-1].result.shuffle_ms = 100
    monkeypatch.setattr(Job, "fetch_report", lambda _: report)
    open_page(cluster, "/jobs/job_0_1")
    script = """
        return [...document.querySelectorAll(".timeline-plot rect[class]")]
            .filter((rect) => rect.getBBox().width > 0).map((rect) => rect.classList[0]);
    """
    assert {"map", "shuffle", "reduce"} <= set(page.run_script(script))


def test_job_with_one_step_has_one_name_for_each_stage(cluster, page, open_page, tmp_path):
    code = "def mapper(n): yield None, {'n': n or None}"
    job_file = write_job(
        tmp_path, code, input={"range": 2}, split_size=1, reducers=0, output_format="parquet"
    )
    job = cluster.submit(job_file)
    job.wait()
    open_page(cluster, f"/jobs/{job.id}")
    for selector in ("#stages", "#attempts"):
        assert all(name in page.get_text(selector) for name in ("stage 1", "unifying the schema"))
    assert page.count_elements("#stages table") == 1


def test_failed_job_shows_every_notice_as_text(cluster, page, open_page, tmp_path):
    code = f"def mapper(n): raise ValueError({HOSTILE_TEXT!r} + __import__('os').urandom(4).hex())"
    job_file = write_job(tmp_path, code, input={"range": 1}, max_attempts=8, speculation=False)
    job = cluster.submit(job_file, name=HOSTILE_TEXT)
    job.wait(check=False)
    open_page(cluster, f"/jobs/{job.id}")
    assert page.get_text("#notices").count(HOSTILE_TEXT) == 7
    check_layout(page, "job-failed")


@pytest.mark.minimr(workers=2, slots=1, replication=2)
def test_lost_map_and_missing_replicas_are_shown_only_while_true(
    minimr_cluster, page, open_page, tmp_path
):
    """One worker completes two maps and dies. The other is occupied, so neither can run again."""
    cluster, barrier = minimr_cluster, Barrier(tmp_path)
    code = f"def mapper(n):\n  n or {barrier.code}\n  yield n, 1"
    job_file = write_job(tmp_path, code, input={"range": 3}, split_size=1, speculation=False)
    job = cluster.submit(job_file, output="out", name="wordcount")
    wait_until(lambda: job.status().maps.done == 2)
    open_page(cluster, f"/jobs/{job.id}")
    assert page.count_elements("#attempts .succeeded") == 2
    worker = job.attempts()[-1].worker
    cluster.kill(worker)
    wait_until(
        lambda: page.count_elements("#attempts .lost") == page.count_elements("svg .lost") == 2
    )
    assert [attempt.state for attempt in job.attempts()] == ["RUNNING", "LOST", "LOST"]
    check_layout(page, "job-running")

    barrier.open()
    wait_until(lambda: page.count_elements("h1 .succeeded"))
    assert page.count_elements("#attempts .superseded") == 2
    assert "fewer than 2 replicas" in page.get_text("#notices")
    cluster.restart(worker)
    wait_until(lambda: "fewer than" not in page.get_text())
    (notice,) = job.status().notices
    assert notice.startswith(f"Worker {worker} disconnected.")


def make_large_report(worker_count, round_count):
    """Return a running job in which each worker has a map and a reduce in each round."""
    names = [HOSTILE_TEXT, *(f"lab-{index:02}" for index in range(1, worker_count))]
    counters = [{"group": HOSTILE_TEXT, "name": HOSTILE_TEXT, "integer": 1}]
    spec = JobSpec(input="in", repeat=Repeat(times=1000))
    status = JobStatus(
        id="job_0_1", user="ann", spec=spec.encode(), counters=counters, submitted_ms=1
    )
    stages, attempts = [], []
    for number in range(round_count):
        start_ms, label = 1 + 1000 * number, f"round {number + 1}"
        times = {"started_ms": start_ms, "ended_ms": start_ms + 1000}
        stages.append(
            StageStatus(
                number=number,
                round=number + 1,
                label=label,
                counters=counters,
                state=JobStatus.SUCCEEDED,
                **times,
            )
        )
        for kind in (MAP, REDUCE):
            for index, name in enumerate(names):
                attempt = Attempt(
                    job_id=status.id, stage=number, stage_label=label, kind=kind, index=index
                )
                attempt.worker.name, attempt.state = name, Attempt.SUCCEEDED
                attempt.started_ms = start_ms + 500 * kind
                attempt.ended_ms = attempt.started_ms + 200 + 9 * index
                for row, sender in enumerate(names if kind == REDUCE else ()):
                    attempt.result.shuffle_bytes[sender] = 1000 * (1 + row % 7) * (1 + index % 5)
                attempts.append(attempt)
    status.ended_ms = 1000 * (round_count + 1)  # Ends the time axis.
    return JobReport(status, stages, attempts)


def test_large_job_keeps_worker_names_and_scroll_position_when_zoomed(
    cluster, page, open_page, monkeypatch
):
    report = make_large_report(worker_count=30, round_count=120)
    report.attempts[:] = [attempt for attempt in report.attempts if attempt.stage % 6 == 0]
    monkeypatch.setattr(Job, "fetch_report", lambda _: report)
    open_page(cluster, "/jobs/job_0_1")
    assert page.count_elements(".shuffle td[title]") == 30 * 30
    assert f"{HOSTILE_TEXT} → lab-01: 39.06 KiB" in page.run_script(
        "return [...document.querySelectorAll('.shuffle td')].map((cell) => cell.title)"
    )
    assert HOSTILE_TEXT in page.get_text(".two-columns")
    page.click_element("Earlier stages")
    page.wait_for_text("Page 1 of 2", "#stages")
    page.click_element("16\N{MULTIPLICATION SIGN}")
    wait_until(lambda: page.count_elements(".zoom-16"))
    page.run_script("document.querySelector('.timeline-plot').scrollLeft = 3000")

    report.status.state = JobStatus.KILLED
    del report.attempts[-1]
    wait_until(lambda: page.count_elements("h1 .killed"))
    assert page.run_script("return document.querySelector('.timeline-plot').scrollLeft") == 3000
    script = """
        return [...document.querySelectorAll("#timeline text")]
            .filter((text) => text.textContent.startsWith("lab-"))
            .filter((text) => text.getBoundingClientRect().left > 0).length
    """
    assert page.run_script(script) == 29
    check_layout(page, "job-zoomed")
