"""What a refresh preserves, which user a tab acts as, layout, previews and error pages."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import requests
from browser_helpers import HOSTILE_TEXT
from helpers import flip_byte, list_block_files, run_minimr, wait_until

from minimr.client.web.address import build_page_url


def test_unknown_address_or_method_gets_the_cause(gateway, page_session):
    for method, path, status_code, text in [
        ("GET", "/nowhere", 404, "There is no page at /nowhere."),
        ("GET", "/static/none.css", 404, "There is no page at"),
        ("GET", "/jobs/99999", 404, "Could not find job 99999"),
        ("GET", "/jobs/job_000000_0001", 404, "job_000000_0001"),
        ("GET", "/files/a%0Ab", 404, "not a valid store path"),
        ("GET", "/actions/delete", 405, "does not accept GET, only POST."),
        ("DELETE", "/files/a", 405, "does not accept DELETE, only GET, PUT."),
        ("PATCH", "/webhdfs/v1/", 405, "RemoteException"),
        ("GET", "/webhdfs/v2/", 404, "RemoteException"),
    ]:
        response = page_session.request(method, gateway.url + path, {"delegation": gateway.token})
        assert response.status_code == status_code and text in response.text, path


@pytest.mark.slow
def test_unknown_address_has_a_page_with_links(gateway, cluster, page):
    page.driver.get(f"{gateway.url}/<i>nowhere")
    page.wait_for_text("needs your token")
    page.save_screenshots("locked")
    page.sign_in(cluster)
    page.driver.get(f"{gateway.url}/<i>nowhere")
    page.wait_for_text("There is no page at /<i>nowhere.")
    page.save_screenshots("not-found")
    page.driver.get(f"{gateway.url}/files/user/{cluster.user}/none")
    page.click_element(f"/user/{cluster.user}")
    page.wait_for_text("This directory is empty.")


@pytest.mark.slow
def test_refresh_keeps_focus_and_input_while_rows_change(gateway, cluster, page):
    for name in "bcd":
        cluster.fs.touch(name)
    page.sign_in(cluster, f"/files/user/{cluster.user}")
    button = page.find_element("[aria-label='Rename c']")
    page.run_script("arguments[0].focus()", button)
    cluster.fs.touch("a")
    cluster.fs.mkdir("z")
    cluster.fs.rm("b")
    page.refresh_content()
    assert page.count_elements("tr[data-key]") == 4
    assert page.driver.switch_to.active_element == button
    button.send_keys("\n")
    page.driver.switch_to.active_element.send_keys("ne")
    cluster.fs.rm("a")
    page.refresh_content()
    page.driver.switch_to.active_element.send_keys("w\n")
    wait_until(lambda: cluster.fs.list_names(f"/user/{cluster.user}") == ["d", "new", "z"])

    script = """
        const parse = (html) => Object.assign(document.createElement("div"), {innerHTML: html});
        const render = (n) => `${"<p>Note</p>".repeat(n)}<details><summary>${n}</summary></details>
            <select><option>a<option>b${"<option>c".repeat(n)}</select><input value=${n}>
            <pre class=long>${"line\\n".repeat(99 + n)}</pre><svg viewBox="0 0 ${n} 1"></svg>
            <button data-post=/${n}></button>`;
        const root = document.body.appendChild(parse(render(0)));
        const [details, select, input, pre, svg, button] = root.children;
        [details.open, select.value, input.value, pre.scrollTop] = [true, "b", "typed", 50];
        patchNode(root, parse(render(1)));
        return [details.open, select.value, input.value, pre.scrollTop, svg.viewBox.baseVal.width,
            [details, select, input, pre, svg, button].map((element) => element.isConnected)];
    """
    assert page.run_script(script) == [True, "b", "typed", 50, 1, [True] * 5 + [False]]


@pytest.mark.slow
def test_tab_keeps_its_user_after_another_sign_in(gateway, cluster, page):
    page.sign_in(cluster, f"/files/user/{cluster.user}")
    first_tab = page.driver.current_window_handle
    page.driver.switch_to.new_window("tab")
    page.sign_in(cluster, user="admin")
    page.driver.switch_to.window(first_tab)
    page.click_element("New directory")
    page.driver.switch_to.active_element.send_keys("d\n")
    assert wait_until(lambda: cluster.fs.stat_or_none("d")).owner == cluster.user
    page.driver.refresh()
    page.wait_for_text(cluster.user, "header")
    page.driver.switch_to.new_window("tab")
    page.driver.get(gateway.url)
    page.wait_for_text("admin", "header")


@pytest.mark.slow
def test_names_stay_whole_and_actions_visible_at_half_width(gateway, cluster, page):
    names = ["part-r-00000", "temperature_measurements_2024.csv", "w" * 255]
    for name in names:
        cluster.fs.write_bytes(f"assignment_solutions/{name}", b"x")
    page.set_viewport(683)
    page.sign_in(cluster, f"/files/user/{cluster.user}/assignment_solutions")
    script = """
        return [...document.querySelectorAll("h1 a, td a")].filter((link) => {
            const range = document.createRange();
            range.selectNodeContents(link.firstChild);
            return range.getClientRects().length > 1;
        }).map((link) => link.textContent);
    """
    assert page.run_script(script) == [names[-1]]
    section = page.find_element("#entries")
    assert section.get_property("scrollWidth") == section.get_property("clientWidth")
    page.save_screenshots("long-names")


@pytest.mark.slow
def test_previews_show_cells_as_text(gateway, cluster, page):
    pq.write_table(pa.table({HOSTILE_TEXT: [HOSTILE_TEXT]}), buffer := pa.BufferOutputStream())
    files = {
        "a.tsv.gz": gzip.compress(f"{HOSTILE_TEXT}\tn\n{HOSTILE_TEXT}\t1\n".encode()),
        "part-0": buffer.getvalue().to_pybytes(),
    }
    for name, data in files.items():
        cluster.fs.write_bytes(name, data)
        page.sign_in(cluster, f"/files/user/{cluster.user}/{name}")
        assert page.get_text(".preview th") == page.get_text(".preview td") == HOSTILE_TEXT
        assert not page.count_elements("img")


@pytest.mark.slow
@pytest.mark.minimr(workers=1, replication=1, web_port=0)
def test_page_polls_without_backoff_while_the_master_is_down(minimr_cluster, page):
    minimr_cluster.launcher.restart_daemon("ui")
    minimr_cluster.fs.touch("/f")
    page.sign_in(minimr_cluster, "/files/")
    page.run_script("""
        const schedule = setTimeout;
        window.setTimeout = (callback, delayMs) => {
            if (document.title.includes("unavailable")) window.delayAfterFailureMs ??= delayMs;
            return schedule(callback, delayMs);
        };
    """)
    minimr_cluster.kill("master")
    page.wait_for_text("does not answer")
    assert wait_until(lambda: page.run_script("return window.delayAfterFailureMs")) == 1000
    page.save_screenshots("error")
    minimr_cluster.restart("master")
    page.wait_for_text("Name", "#entries")


@pytest.mark.slow
@pytest.mark.minimr(workers=1, replication=1, block_size="1MiB", web_port=0)
def test_download_with_an_unreadable_middle_block_fails_with_the_cause(minimr_cluster, page):
    cluster = minimr_cluster
    cluster.launcher.restart_daemon("ui")
    url, token = build_page_url(cluster.config, cluster.user).split("/?token=")

    def get_middle_block(path):
        return cluster.fs.get_block_status(path)[0].blocks[1]

    def open_webhdfs(path, **parameters):
        parameters |= {"op": "OPEN", "delegation": token}
        return requests.get(f"{url}/webhdfs/v1{path}", parameters)

    for path in ("/corrupt", "/missing"):
        cluster.fs.write_bytes(path, b"line 67\n" * (3 << 17))
    page.sign_in(cluster, "/files/missing")
    download_url = page.find_element("a.button").get_attribute("href")
    flip_byte(list_block_files(cluster, get_middle_block("/corrupt").block.id)[0], 1000)
    environment = {"MINIMR_CLUSTER": str(cluster.launcher.cluster_file)}
    assert "damaged" in run_minimr("fs", "-cat", "/corrupt", env=environment, expect=1).err
    wait_until(lambda: get_middle_block("/corrupt").corrupt)
    assert "is damaged" in open_webhdfs("/corrupt").json()["RemoteException"]["message"]
    assert open_webhdfs("/corrupt", length=1 << 20).content == b"line 67\n" * (1 << 17)

    cluster.launcher.stop_daemons(["worker-1"])
    list_block_files(cluster, get_middle_block("/missing").block.id)[0].unlink()
    cluster.launcher.restart_daemon("worker-1")
    page.wait_for_text("1 block of it is on no live worker")
    page.wait_for_text("line 67", "pre")
    assert not page.count_elements("a.button")
    page.save_screenshots("missing-block")
    page.driver.get(download_url)
    page.wait_for_text("Cannot read /missing: no live worker has block")
    assert not page.count_elements("main[data-live]")
