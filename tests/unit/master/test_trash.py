"""The trash, on the state machine."""

import pytest
from state_machine_driver import StateMachineDriver

from minimr.errors import InvalidArgumentError, PermissionDeniedError
from minimr.master.state.store import trash
from minimr.stubs.admin_pb2 import SetQuotaRequest
from minimr.stubs.store_pb2 import Delete, ListRequest
from minimr.util.units import Duration

CURRENT = "/user/ann/.Trash/Current"


@pytest.fixture
def driver():
    return StateMachineDriver(trash_interval=Duration(10))


def remove_path(driver, path, user="ann"):
    return driver.apply_change(user, delete=Delete(path=path, scope=Delete.TREE, use_trash=True)).id


def make_directory(driver, path, user="ann"):
    driver.apply_change(user, make_directory={"path": path, "parents": True})


def list_files(driver, path="/", user="admin"):
    request = ListRequest(user=user, path=path, depth=ListRequest.DESCENDANTS)
    entries = driver.state_machine.store.namespace.list_entries(request)
    return [entry.path for entry in entries if not entry.is_directory]


def test_trash_is_private_and_a_path_in_it_is_deleted(driver):
    driver.write_file("/a")
    assert remove_path(driver, "/a") == f"{CURRENT}/a"
    with pytest.raises(PermissionDeniedError):
        list_files(driver, f"{CURRENT}/a", "bob")
    assert remove_path(driver, f"{CURRENT}/a") == ""
    assert list_files(driver) == []


def test_move_needs_the_permission_to_delete(driver):
    make_directory(driver, "/d/e")
    driver.write_file("/d/e/a")
    driver.apply_change(set_attributes={"path": "/d/e", "mode": 0o555})
    for user in ("ann", "bob"):
        with pytest.raises(PermissionDeniedError):
            remove_path(driver, "/d", user)
    assert list_files(driver) == ["/d/e/a"]


def test_colliding_names_lose_nothing(driver):
    path = "/" + "é" * 127
    for _ in range(3):
        driver.write_file(path)
        remove_path(driver, path)
    make_directory(driver, path)
    driver.write_file(f"{path}/a")
    remove_path(driver, f"{path}/a")
    assert len(list_files(driver, CURRENT)) == 4
    for file in list_files(driver):
        assert list_files(driver, file) == [file]  # The path is valid.


@pytest.mark.parametrize("directory", ["/d" * 199, ("/" + "d" * 220) * 9])
def test_long_path_is_shortened_or_refused(driver, directory):
    make_directory(driver, directory)
    driver.write_file(f"{directory}/a")
    with pytest.raises(InvalidArgumentError, match=r"too long.*-skipTrash"):
        remove_path(driver, "/" + directory.split("/")[1])
    assert remove_path(driver, f"{directory}/a") == f"{CURRENT}/a"


def test_home_directory_and_foreign_trash_are_refused(driver):
    driver.write_file("/user/ann/a")
    with pytest.raises(InvalidArgumentError, match="contains the trash"):
        remove_path(driver, "/user/ann")
    make_directory(driver, "/user/ann/.Trash", "admin")
    with pytest.raises(InvalidArgumentError, match="not a directory of ann"):
        remove_path(driver, "/user/ann/a")
    assert list_files(driver) == ["/user/ann/a"]


def test_move_works_at_the_quota_and_frees_nothing(driver, monkeypatch):
    monkeypatch.setattr(trash, "_FILE_QUOTA_ALLOWANCE", 4)
    make_directory(driver, "/user/ann/d")
    driver.write_file("/user/ann/a")
    driver.write_file("/user/ann/d/b")
    request = SetQuotaRequest(user="admin", name="ann", space_limit=20, file_limit=4)
    driver.state_machine.users.set_quota(request)
    assert remove_path(driver, "/user/ann/a") == f"{CURRENT}/user/ann/a"
    assert remove_path(driver, "/user/ann/d/b") == f"{CURRENT}/b"
    assert driver.state_machine.store.quotas.get_quota("ann").space_used == 20
    driver.apply_change(expunge={"is_immediate": True})
    assert driver.state_machine.store.quotas.get_quota("ann").space_used == 0


def test_file_is_kept_for_one_to_two_intervals_across_restarts(driver):
    driver.write_file("/a")
    driver.write_file("/b")
    remove_path(driver, "/a")
    driver.advance_time(9)
    remove_path(driver, "/b")
    for _ in range(2):
        driver.restart_master()
        driver.advance_time(5)
    assert list_files(driver) == [f"/user/ann/.Trash/700101000011/{name}" for name in "ab"]
    driver.advance_time(5)
    assert list_files(driver) == []


def test_clock_jump_and_expunge_delete_nothing_early(driver):
    for _ in range(2):
        driver.write_file("/a")
        remove_path(driver, "/a")
        driver.apply_change(expunge={})
    for _ in range(10):
        driver.now += 1e6
        driver.advance_time(0.1)
    driver.apply_change(expunge={})
    assert list_files(driver) == [f"/user/ann/.Trash/700101000000{end}/a" for end in ("", "-1")]
