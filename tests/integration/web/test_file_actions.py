"""New directory, rename, delete and replace, over HTTP and in a browser."""

import subprocess

import pytest
from account_helpers import add_user, connect_as_superuser
from browser_helpers import HOSTILE_TEXT
from helpers import MINIMR, wait_until

from minimr.client import Cluster
from minimr.client.local.gateway import find_gateway_address

UNUSUAL_NAMES = ["*", "%2F", "%2e%2e", "?a#b", "  lead", "é 漢", "hdfs:", HOSTILE_TEXT]


@pytest.fixture
def post_action(gateway, page_session):
    return lambda action, **form: page_session.post(f"{gateway.url}/actions/{action}", form)


def list_names(cluster, path="."):
    return sorted(entry.name for entry in cluster.fs.ls(path))


def get_row_selector(page, name):
    key = page.run_script("return CSS.escape(arguments[0])", f"/{name}")
    return f"tr[data-key$={key}]"


def submit_name(page, name):
    field = page.find_element("dialog[open] [name=name]")
    field.clear()
    field.send_keys(f"{name}\n")


def wait_until_dialog_closes(page):
    wait_until(lambda: not page.count_elements("dialog[open]"))


def test_action_applies_to_the_named_entry_or_fails(post_action, gateway, page_session, cluster):
    home = f"/user/{cluster.user}"
    cluster.fs.mkdir("d")
    cluster.fs.touch("f")
    for name in ("", ".", "..", "d/b", "d\\b", "a\nb", "é" * 128):
        assert "not a valid name" in post_action("mkdir", path=home, name=name).text
        assert "not a valid name" in post_action("rename", path=f"{home}/f", name=name).text
    for name in ("d%5Cb", "a%0Ab", "a%0A"):
        assert "not a valid name" in page_session.put(f"{gateway.url}/files{home}/{name}").text
    for path in (f"{home}/d/..", f"{home}/*", "f", ""):
        assert not post_action("delete", path=path, recursive="true", skip_trash="on").ok
    assert "File exists" in post_action("rename", path=f"{home}/f", name="d").text
    assert "File exists" in post_action("mkdir", path=home, name="f").text
    assert "Is a directory" in post_action("delete", path=f"{home}/d", skip_trash="on").text
    assert "no longer has a trash" in post_action("delete", path=f"{home}/f").text
    assert [entry.name for entry in cluster.fs.ls(".", recursive=True)] == ["d", "f"]


@pytest.mark.slow
def test_unusual_names_are_created_opened_renamed_and_deleted(gateway, cluster, page):
    cluster.fs.write_bytes("kept", b"x")
    for name in UNUSUAL_NAMES[:-1]:
        cluster.fs.write_bytes(f"./{name}/{name}", b"x")
    page.sign_in(cluster, f"/files/user/{cluster.user}")
    page.click_element("New directory")
    submit_name(page, "..")
    page.wait_for_text("'..' is not a valid name", "dialog[open]")
    page.save_screenshots("mkdir")
    submit_name(page, HOSTILE_TEXT)
    wait_until_dialog_closes(page)
    cluster.fs.write_bytes(f"{HOSTILE_TEXT}/{HOSTILE_TEXT}", b"x")
    assert list_names(cluster) == sorted(["kept", *UNUSUAL_NAMES])

    page.click_element("Rename", get_row_selector(page, "*"))
    submit_name(page, "kept")
    page.wait_for_text("File exists", "dialog[open]")
    submit_name(page, " [k]*")
    wait_until_dialog_closes(page)
    assert list_names(cluster, " [k]*") == ["*"]

    for name in [" [k]*", *UNUSUAL_NAMES[1:]]:
        link = page.find_element(f"{get_row_selector(page, name)} a").get_attribute("href")
        html = page.driver.execute_async_script(
            "sendRequest('GET', arguments[0]).then(arguments[1], arguments[1])", link
        )
        assert html.count("<tr data-key") == 1
        page.click_element("Delete", get_row_selector(page, name))
        expected = f"/{name}, with everything in it, will be deleted permanently."
        page.wait_for_text(expected, "dialog[open]")
        assert not page.count_elements("img")
        page.click_element("Delete", "dialog[open]")
        wait_until(lambda name=name: not page.count_elements(get_row_selector(page, name)))
    page.click_element("Delete", get_row_selector(page, "kept"))
    page.click_element("Cancel", "dialog[open]")
    assert list_names(cluster) == ["kept"] and not page.count_elements("img")


@pytest.mark.slow
def test_each_upload_is_reported_and_replaces_only_on_request(gateway, cluster, page, tmp_path):
    names = ["a", "b", "c", "directory", "%2F #é&amp;", "z"]
    for name in names:
        (tmp_path / name).write_bytes(b"new")
    for name in "abc":
        cluster.fs.write_bytes(name, b"old")
    cluster.fs.mkdir("directory")
    page.sign_in(cluster, f"/files/user/{cluster.user}")
    page.find_element("[type=file]").send_keys("\n".join(str(tmp_path / name) for name in names))
    page.wait_for_text("Uploads: 2 stored, 3 not replaced, 1 failed")
    assert "Is a directory" in page.get_text("[data-state=failed]")
    assert [cluster.fs.read_bytes(name) for name in ("a", *names[4:])] == [b"old", b"new", b"new"]
    page.click_element("Replace")
    page.wait_for_text("Uploads: 3 stored, 2 not replaced, 1 failed")
    assert [cluster.fs.read_bytes(name) for name in "abc"] == [b"new", b"old", b"old"]
    assert page.get_text("#uploads .name") == "a"
    page.save_screenshots("uploads")
    page.click_element("Replace all")
    page.wait_for_text("Uploads: 5 stored, 1 failed")
    assert [cluster.fs.read_bytes(name) for name in "abc"] == [b"new"] * 3
    page.click_element("Close")
    assert "Uploads" not in page.get_text()


def test_batch_reports_each_file(gateway, page_session, cluster):
    def post_batch(names):
        form = {"path": f"/user/{cluster.user}", "name": names}
        files = [("content", name.encode()) for name in names]
        return page_session.post(f"{gateway.url}/actions/upload", form, files=files)

    cluster.fs.write_bytes("old", b"kept")
    outcomes = post_batch(["a/b", "old", HOSTILE_TEXT, "*"]).json()
    assert [status for status, _ in outcomes] == [400, 409, 201, 201]
    assert "not a valid name" in outcomes[0][1] and "File exists" in outcomes[1][1]
    assert "different name" in post_batch(["twice", "twice"]).text
    assert list_names(cluster) == ["*", HOSTILE_TEXT, "old"]
    assert [cluster.fs.read_bytes(name) for name in ("old", "*")] == [b"kept", b"*"]


@pytest.mark.slow
def test_many_small_files_are_uploaded_although_one_is_unreadable(gateway, cluster, page, tmp_path):
    contents = {f"{number:03}": b"x" * number for number in range(70)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    page.sign_in(cluster, f"/files/user/{cluster.user}")
    # Select the files in another field, so that one can be deleted before the upload begins.
    field = "<input id=selection type=file multiple>"
    page.run_script("document.body.insertAdjacentHTML('beforeend', arguments[0])", field)
    page.find_element("#selection").send_keys("\n".join(str(tmp_path / name) for name in contents))
    page.run_script("for (const file of selection.files) file.size")
    (tmp_path / "069").unlink()
    page.run_script("addUploads(arguments[0], [...selection.files])", f"/user/{cluster.user}")
    page.wait_for_text("Uploads: 69 stored, 1 failed")
    assert "069" in page.get_text("[data-state=failed]")
    del contents["069"]
    assert {name: cluster.fs.read_bytes(name) for name in list_names(cluster)} == contents


@pytest.mark.slow
def test_upload_shows_progress_warns_and_keeps_old_file_if_cancelled(
    gateway, cluster, page, tmp_path
):
    def is_leaving_prevented():
        return page.run_script("return !dispatchEvent(new Event('beforeunload', {cancelable: 1}))")

    (tmp_path / "f").write_bytes(bytes(8 << 20))
    cluster.fs.write_bytes("f", b"old")
    page.sign_in(cluster, f"/files/user/{cluster.user}")
    page.driver.set_network_conditions(
        latency=0, download_throughput=1 << 30, upload_throughput=32 << 10
    )
    page.find_element("[type=file]").send_keys(str(tmp_path / "f"))
    page.click_element("Replace")
    wait_until(lambda: page.find_element("#uploads progress").get_property("value") > 0)
    assert is_leaving_prevented()
    page.save_screenshots("upload-progress")
    page.click_element("Cancel", "#uploads")
    page.wait_for_text("Uploads: 1 cancelled")
    assert not is_leaving_prevented() and cluster.fs.read_bytes("f") == b"old"


@pytest.mark.slow
@pytest.mark.minimr(workers=1, replication=1, superuser="admin", trash_interval="1d")
def test_account_uses_trash_and_quota_and_sees_only_possible_actions(
    minimr_cluster, page, tmp_path, request
):
    cluster_file = add_user(minimr_cluster, "ann")
    with connect_as_superuser(minimr_cluster) as administrator:
        administrator.admin.set_quota("ann", space=1000)
        administrator.fs.write_bytes("/shared/theirs", b"x")
        administrator.fs.write_bytes("/read-only/theirs", b"x")
        administrator.fs.set_attributes("/shared", mode=0o1777)
    command = [*MINIMR, "ui"]
    process = subprocess.Popen(command, cwd=cluster_file.parent)
    request.addfinalizer(process.wait)
    request.addfinalizer(process.terminate)
    with Cluster.connect(cluster_file) as ann:
        wait_until(lambda: find_gateway_address(ann.config))
        ann.fs.write_bytes("old", bytes(600))
        ann.fs.touch("/shared/mine")
        for path, expected_count in {"read-only": 0, "user": 0, "shared": 3, "user/ann": 3}.items():
            page.sign_in(ann, f"/files/{path}")
            assert page.count_elements("button[data-path]") == expected_count, path

        page.click_element("Delete", get_row_selector(page, "old"))
        page.wait_for_text("/user/ann/old will move to .Trash", "dialog[open]")
        page.save_screenshots("delete")
        page.click_element("Delete", "dialog[open]")
        page.wait_for_text("Moved /user/ann/old to /user/ann/.Trash/Current/user/ann/old.")
        (tmp_path / "large").write_bytes(bytes(600))
        (tmp_path / "small").write_bytes(b"x")
        page.find_element("[type=file]").send_keys(f"{tmp_path / 'large'}\n{tmp_path / 'small'}")
        page.wait_for_text("Uploads: 1 stored, 1 failed")
        assert "quota" in page.get_text("[data-state=failed]")
        page.save_screenshots("quota")

        page.click_element("Delete", get_row_selector(page, "small"))
        page.find_element("[name=skip_trash]").click()
        page.wait_for_text("small will be deleted permanently", "dialog[open]")
        page.click_element("Delete", "dialog[open]")
        page.wait_for_text("Deleted /user/ann/small.")
        assert list_names(ann, ".Trash/Current/user/ann") == ["old"]
        page.click_element("Delete", get_row_selector(page, ".Trash"))
        page.wait_for_text("will be deleted permanently", "dialog[open]")
        page.click_element("Delete", "dialog[open]")
        page.wait_for_text("Deleted /user/ann/.Trash.")
        assert not list_names(ann) and ann.fs.get_quota().file_count == 2
