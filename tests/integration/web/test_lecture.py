"""The lecture page: who may use it, its fault buttons, and its map of blocks."""

import random
import re
import subprocess

import pytest
import requests
from browser_helpers import HOSTILE_TEXT
from helpers import MINIMR, wait_until

from minimr.client import Cluster
from minimr.client.local.chaos_targets import is_paused
from minimr.client.local.gateway import find_gateway_address
from minimr.client.web.address import build_page_url
from minimr.client.web.block_map import HIGHLIGHT_SECONDS, BlockColumn, ReplicaHistory, list_blocks
from minimr.util.pidfile import is_alive


def test_history_highlights_changes_for_a_limited_time():
    history = ReplicaHistory()

    def classify_replicas(now, worker_ids, corrupt_ids=""):
        block = BlockColumn("b", "/f", 0, 2, frozenset(worker_ids), frozenset(corrupt_ids))
        states = history.classify_replicas([block], now)
        return {worker_id: state for (_, worker_id), state in states.items()}

    assert classify_replicas(0, "xy") == {"x": "stored", "y": "stored"}
    assert classify_replicas(1, "x") == {"x": "stored", "y": "lost"}
    assert classify_replicas(9, "xz") == {"x": "stored", "y": "lost", "z": "new"}
    assert classify_replicas(2 + HIGHLIGHT_SECONDS, "xz") == {"x": "stored", "z": "new"}
    assert classify_replicas(18, "z", "x") == {"x": "corrupt", "z": "new"}
    # Until the block is repaired, the lost replica stays highlighted.
    for now in range(20, 60, 10):
        assert classify_replicas(now, "z")["x"] == "lost"
    assert classify_replicas(60, "yz") == {"y": "new", "z": "stored"}
    # Nobody was watching, so the time of this change is unknown.
    assert classify_replicas(100, "xy") == {"x": "stored", "y": "stored"}


def test_block_listing_stops_at_the_limit(cluster):
    for name in "abc":
        cluster.fs.write_bytes(name, b"x")
    blocks = list_blocks(cluster, ".", 2)
    assert [block.path for block in blocks] == [f"/user/{cluster.user}/{name}" for name in "ab"]
    assert [len(block.worker_ids) for block in blocks] == [3, 3]


def test_only_the_superuser_may_inject_faults(cluster, gateway, page_session):
    worker = cluster.status().workers[0]
    assert "Lecture" not in page_session.get(gateway.url).text
    assert page_session.get(f"{gateway.url}/lecture").status_code == 403
    response = page_session.post(f"{gateway.url}/lecture/{worker.id}/kill")
    assert (response.status_code, response.text) == (
        403,
        "The lecture page is only for the superuser, admin.",
    )
    assert requests.post(f"{gateway.url}/lecture/{worker.id}/kill").status_code == 401
    assert cluster.launcher.find_process(worker.name).pid == worker.pid


@pytest.mark.slow
def test_cluster_without_chaos_refuses_even_the_superuser():
    with Cluster.embedded(1, chaos=False, web_port=0) as cluster, requests.Session() as session:
        cluster.launcher.restart_daemon("ui")
        html = session.get(build_page_url(cluster.config, cluster.user)).text
        assert cluster.is_superuser and "Lecture" not in html
        session.headers["X-Minimr-Session"] = re.search(r'"session-key" content="(.*?)"', html)[1]
        url = f"http://{find_gateway_address(cluster.config)}/lecture"
        response = session.post(f"{url}/{cluster.status().workers[0].id}/kill")
        assert response.status_code == 403 and "`chaos: true`" in response.text
        assert session.get(url).status_code == 403


@pytest.mark.slow
@pytest.mark.minimr(workers=2, replication=2, block_size="8KiB", web_port=0)
def test_corrupt_button_selects_a_block_that_the_map_shows(minimr_cluster, page):
    cluster = minimr_cluster
    cluster.launcher.restart_daemon("ui")
    cluster.fs.write_bytes("/hidden", bytes(40 * 8192))
    cluster.fs.write_bytes("/shown", b"x")
    worker = cluster.status().workers[0]
    (block,) = cluster.fs.get_block_status("/shown")[0].blocks
    replica = cluster.launcher.get_directory(worker.name) / "blocks" / block.block.id
    content = replica.read_bytes()
    page.sign_in(cluster, "/lecture")
    page.run_script("history.replaceState(null, '', '?path=/shown')")
    page.refresh_content()
    assert page.count_elements(".replica-counts td") == 1
    cluster.pause(worker.name)  # Otherwise its scanner may have the replica replaced.
    page.click_element("Corrupt", f"#faults [data-key='{worker.id}']")
    wait_until(lambda: page.count_elements(".block-map .replica-corrupt"))
    assert replica.read_bytes() != content


@pytest.mark.slow
@pytest.mark.minimr(workers=1, replication=2, web_port=0)
def test_long_worker_name_hides_nothing_at_half_width(minimr_cluster, page, tmp_path, request):
    cluster, name = minimr_cluster, "lab-machine-17.computer-science.university.example"
    options = ["--cluster", cluster.launcher.cluster_file, "--data-dir", tmp_path / "worker"]
    process = subprocess.Popen([*MINIMR, "worker", "--name", name, *options])
    request.addfinalizer(process.wait)
    request.addfinalizer(process.terminate)
    cluster.launcher.restart_daemon("ui")
    wait_until(lambda: len(cluster.status().usable_workers) == 2)
    cluster.fs.write_bytes("/f", b"x")
    cluster.slow("worker-1")
    script = """
        return [...document.querySelectorAll("section")]
            .filter((section) => section.scrollWidth > section.clientWidth)
            .map((section) => section.querySelector("h2").textContent);
    """
    for screenshot_name, path in {"overview": "/", "file": "/files/f", "map": "/lecture"}.items():
        page.sign_in(cluster, path)
        page.wait_for_text(name)
        page.save_screenshots(f"long-worker-{screenshot_name}")
        page.set_viewport(683)
        assert page.run_script(script) == [], path


@pytest.mark.slow
def test_buttons_inject_faults_and_the_map_shows_the_repair(page):
    with Cluster.embedded(4, web_port=0, block_size="8KiB", heal_after="3s") as cluster:
        cluster.launcher.restart_daemon("ui")
        content = random.Random(0).randbytes(20 * 8192)
        cluster.fs.write_bytes("lecture/notes.bin", content)
        cluster.fs.write_bytes(f"lecture/{HOSTILE_TEXT}", bytes(4 * 8192))
        worker = max(cluster.status().workers, key=lambda each: each.blocks)
        row = f"#faults [data-key='{worker.id}']"
        cells = f"#blocks [data-key='{worker.id}']"

        def count_replicas(scope=".block-map"):
            return page.count_elements(f"{scope} :is(.replica-stored, .replica-new)")

        def record_states():
            """A state can be shorter than the interval at which the test polls."""
            page.run_script(
                """
                window.seenClasses = new Set();
                new MutationObserver(() => {
                    for (const cell of document.querySelectorAll(".block-map i"))
                        seenClasses.add(cell.className);
                }).observe(document.body, { subtree: true, attributes: true, childList: true });
                """
            )

        def wait_for_state(state):
            wait_until(lambda: page.run_script(f"return seenClasses.has('replica-{state}')"))

        page.sign_in(cluster)
        page.click_element("Lecture")
        wait_until(lambda: count_replicas() == 3 * 24)
        assert HOSTILE_TEXT in page.get_text(".block-map") and "hacked" not in page.driver.title

        page.click_element("Slow", row)
        page.wait_for_text("10 times slower", row)
        page.click_element("Heal", row)
        wait_until(lambda: "slower" not in page.get_text(row))

        record_states()
        page.click_element("Kill", row)
        wait_until(lambda: not cluster.launcher.find_process(worker.name))
        wait_for_state("lost")
        wait_for_state("new")
        wait_until(lambda: (count_replicas(), count_replicas(cells)) == (3 * 24, 0))
        page.wait_for_text("dead", row)
        assert page.count_elements(f"{row} button:enabled") == 1
        page.save_screenshots("lecture")
        page.click_element("Heal", row)
        page.wait_for_text("live", row)
        process = cluster.launcher.find_process(worker.name)

        # While the worker is paused, its scanner cannot find the corruption before the page does.
        wait_until(lambda: cluster.status().store.over_replicated == 0)
        worker = max(cluster.status().workers, key=lambda each: each.blocks)
        row = f"#faults [data-key='{worker.id}']"
        page.click_element("Pause", row)
        page.wait_for_text("paused", row)
        assert is_paused(cluster.launcher.find_process(worker.name))
        page.click_element("Corrupt", row)
        wait_for_state("corrupt")
        page.click_element("Heal", row)
        wait_until(lambda: not page.count_elements(".block-map .replica-corrupt"))
        wait_until(lambda: count_replicas() == 3 * 24)
        assert cluster.fs.read_bytes("lecture/notes.bin") == content

        page.sign_in(cluster, "/lecture")
        page.driver.find_element("name", "path").send_keys("lecture/notes.bin\n")
        wait_until(lambda: count_replicas() == 3 * 20)
        assert not page.driver.get_log("browser")
    wait_until(lambda: not is_alive(process))  # A worker that the gateway started ends too.
