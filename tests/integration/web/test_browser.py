"""An end-to-end test of the pages in headless Chromium."""

import pytest
from helpers import wait_until, write_job

from minimr.client.web.address import build_page_url

pytestmark = pytest.mark.slow
SCRIPT_TEXT = "<script>document.title='hacked'<"


@pytest.mark.minimr(workers=4, slots=2, web_port=0, block_size="8KiB")
def test_user_can_upload_browse_monitor_and_kill_jobs(
    minimr_cluster, page, browser, tmp_path, barrier
):
    cluster = minimr_cluster
    cluster.launcher.restart_daemon("ui")

    url = build_page_url(cluster.config, cluster.user)
    browser.get(url.partition("?")[0])
    page.wait_for_text("minimr ui --url")
    page.save_screenshots("locked")
    browser.get_log("browser")
    browser.get(url)
    page.wait_for_text("4 of 4")

    lines = (f"{n:04} the heron stands in river {n % 17}\n" for n in range(1, 1200))
    (tmp_path / "poem.txt").write_text("".join([f"{SCRIPT_TEXT}/script>\n", *lines]))
    cluster.fs.write_bytes(SCRIPT_TEXT, b"x")
    page.click_element(cluster.user)
    page.wait_for_text(SCRIPT_TEXT)
    browser.find_element("css selector", "input[type=file]").send_keys(str(tmp_path / "poem.txt"))
    wait_until(lambda: page.count_elements("a[href$='poem.txt']"))
    page.save_screenshots("directory")
    page.click_element("poem.txt")
    page.wait_for_text(f"{SCRIPT_TEXT}/script>")
    assert page.count_elements("td .badge.live") == 3 * 5 and "hacked" not in browser.title
    page.save_screenshots("file")

    code = f"""
    import time
    def mapper(line):
        time.sleep(0.012)
        line.startswith("0600") and {barrier.code}
        return [(word, 1) for word in line.split()[1:]]
    def reducer(word, ones):
        time.sleep(0.15)
        yield word, sum(ones)
    """
    file = write_job(
        tmp_path, code, name="wordcount", reducers=5, split_size=1000, speculation=False
    )
    job = cluster.submit(file, "poem.txt", "counts")
    barrier.wait_for(1)
    blocked_attempt = min(
        (a for a in job.attempts() if not a.ended_ms), key=lambda a: abs(a.index - 19)
    )
    cluster.kill(blocked_attempt.worker)
    page.click_element("Overview")
    page.wait_for_text("3 of 4")
    page.save_screenshots("overview")
    page.click_element(job.id)
    page.wait_for_text("running")
    barrier.open()
    wait_until(lambda: page.count_elements("h1 .succeeded"))  # Without a reload.
    assert (
        page.count_elements("svg .lost")
        and page.count_elements("svg .superseded")
        and page.count_elements("svg .shuffle")
    )
    page.wait_for_text("times the mean")
    page.save_screenshots("job")
    page.click_element("Output")
    page.click_element("part-r-00000")
    page.wait_for_text(cluster.fs.read_bytes("counts/part-r-00000").decode().splitlines()[0])

    job_to_kill = cluster.submit(
        write_job(tmp_path, "def mapper(x): __import__('time').sleep(99)"), "poem.txt"
    )
    page.click_element("Jobs")
    page.wait_for_text(job_to_kill.id)
    page.save_screenshots("jobs")
    page.click_element(job_to_kill.id)
    page.click_element("Kill")
    page.answer_alert()
    wait_until(lambda: page.count_elements("h1 .killed"))
    page.click_element("m_000000_0")
    page.wait_for_text("It has printed nothing")
    page.save_screenshots("attempt")
    assert not browser.get_log("browser")
