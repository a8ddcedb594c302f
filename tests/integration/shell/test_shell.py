"""Hadoop's file shell: flags, columns, errors and exit codes."""

import gzip
import re
import subprocess
import sys

import pytest
from helpers import MINIMR

from minimr.client.cli.hadoop.shell.attribute_commands import compute_mode
from minimr.client.cli.hadoop.shell.list_commands import format_hadoop_size
from minimr.util import platform_support


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("-ls -C", "d|z"),
        ("-ls -C -R .", "d|d/a|d/e|d/e/b|z"),
        ("-ls -C -r d", "d/e|d/a"),
        ("-ls -C -S d/e d", "d/e/b|d/a|d/e"),
        ("-ls -C -d 'd/{a,e}' ~/z", "d/a|d/e|/user/me/z"),
        ("-ls -C 'hdfs://localhost:9000~/d/[!e]'", "hdfs://localhost:9000/user/me/d/a"),
        ("-du", "2003  6009  d|0     0     z"),
        ("-du -s -h d d/a", "2.0 K  5.9 K  d|3      9      d/a"),
        ("-count d", "           2            2               2003 d"),
        ("-stat '%n %b %F %r %u %a %A %z' d/a", "a 3 regular file 3 me 644 rw-r--r-- z"),
        ("-find d -iname 'B*'", "d/e/b"),
        ("-find d", "d|d/a|d/e|d/e/b"),
        ("-checksum d/a", "d/a\tCOMPOSITE-CRC32C\t364b3fb7"),
        ("-setrep -w 2 d/e", "Replication 2 set: d/e/b|Waiting for d/e/b ... done"),
        ("-rm -rf d nothing", "Deleted d"),
        ("-rmr 'd/*'", "Deleted d/a|Deleted d/e"),
        ("-usage mv", "-mv path ... destination"),
    ],
)
def test_command_prints_hadoop_output(fs, line, output):
    assert fs(line) == output.replace("|", "\n") + "\n"


@pytest.mark.parametrize(
    ("line", "code", "error"),
    [
        ("-ls nothing", 1, "ls: `nothing': No such file or directory"),
        ("-ls 'x*'", 1, "ls: `x*': No such file or directory"),
        ("-cat d", 1, "cat: `d': Is a directory"),
        ("-head d", 1, "head: `d': Is a directory"),
        ("-rm d", 1, "rm: `d': Is a directory"),
        ("-rm -r /", 1, "rm: Refusing to delete `/'"),
        ("-rmdir d", 1, "rmdir: `d': Directory is not empty"),
        ("-rmdir z", 1, "rmdir: `z': Is not a directory"),
        ("-mkdir d", 1, "mkdir: `d': File exists"),
        ("-mkdir -p z", 1, "mkdir: `z': Is not a directory"),
        ("-mkdir x/y", 1, "mkdir: `hdfs://127.0.0.1:"),
        ("-cat z/f", 1, "cat: `z/f': Is not a directory: /user/me/z is a file"),
        ("-cp d/a z", 1, "cp: `z': File exists"),
        ("-mv d/a z", 1, "mv: `z': File exists"),
        ("-mv d/a z new", 1, "mv: `new': No such file or directory"),
        ("-cp d/a d/e z", 1, "cp: `z': Is not a directory"),
        ("-cp d d/e", 1, "cp: `/user/me/d' to `/user/me/d/e/d': is a subdirectory of itself"),
        ("-mv z new/", 1, "mv: `new/': No such file or directory: `hdfs://"),
        ("-cp z 'd/*'", 1, "cp: `d/*': Too many matches"),
        ("-touchz d/a", 1, "touchz: `d/a': Not a zero-length file"),
        ("-appendToFile z", 1, "appendToFile: missing destination argument"),
        ("-find . -type f", 1, "find: Unexpected argument: -type"),
        ("-chown bob z", 1, "chown: changing ownership of 'z': "),
        ("-setrep -w 9 d/a", 1, "setrep: `d/a': the cluster has 3 live workers"),
        ("-ls -x", 255, "-ls: Illegal option -x\nUsage:"),
        ("-mv z", 255, "-mv: Not enough arguments: expected 2 but got 1"),
        ("-head a b", 255, "-head: Too many arguments: expected 1 but got 2"),
        ("ls", 255, "ls: Unknown command\nDid you mean -ls?"),
        ("\u2013put a", 255, "\u2013put: This starts with a long dash"),
        ("-test z", 255, "-test: No test flag given"),
        ("-setrep 0 z", 255, "-setrep: replication must be >= 1"),
        ("-chmod 999 z", 255, "-chmod: chmod : mode '999' does not match the expected pattern."),
        ("-D dfs.nonsense=1 -ls", 1, "ls: -D dfs.nonsense is not supported"),
    ],
)
def test_invalid_command_prints_hadoop_error_and_exit_code(fs, line, code, error):
    assert fs(line, code).startswith(error)


def test_ls_prints_hadoop_columns(fs):
    assert re.sub(r"\d{4}-\d\d-\d\d \d\d:\d\d", "TIME", fs("-ls d")).splitlines() == [
        "Found 2 items",
        "-rw-r--r--   3 me supergroup          3 TIME d/a",
        "drwxr-xr-x   - me supergroup          0 TIME d/e",
    ]


def test_df_prints_heading_and_one_row(fs):
    assert re.fullmatch(
        r"Filesystem +Size +Used +Available +Use%\nhdfs://\S+( +\d+){4}%\n", fs("-df")
    )


@pytest.mark.parametrize(
    ("flag", "matching_paths"),
    {"e": "d d/a z", "d": "d", "f": "d/a z", "s": "d/a", "z": "d z"}.items(),
)
def test_test_command_exits_zero_only_for_matching_paths(fs, flag, matching_paths):
    for path in ("d", "d/a", "z", "nothing", "z/below"):
        assert fs(f"-test -{flag} {path}", int(path not in matching_paths.split())) == ""


def test_head_tail_and_text_print_file_content(fs, cluster):
    assert fs("-head d/e/b") == ("0123456789" * 200)[:1024]
    assert fs("-tail d/e/b") == ("0123456789" * 200)[-1024:]
    cluster.fs.write_bytes("packed", gzip.compress(b"inside"))
    assert fs("-text packed d/a z") == "insideabc"


def test_tail_follows_appends(fs, cluster):
    with subprocess.Popen(
        [*MINIMR, "fs", "-tail", "-f", "-s", "20", f"/user/{cluster.user}/d/a"],
        stdout=subprocess.PIPE,
    ) as tail:
        try:
            assert tail.stdout.read(3) == b"abc"
            fs("-appendToFile - d/a", stdin=b"def")
            assert tail.stdout.read(3) == b"def"
        finally:
            tail.kill()


def test_command_continues_after_a_failed_argument(fs):
    fs("-rm nothing z", 1)
    assert fs("-ls -C") == "d\n"


def test_put_get_cp_and_mv_transfer_and_merge_directories(fs, tmp_path):
    fs("-get d")
    assert (tmp_path / "d/a").read_text() == "abc"
    (tmp_path / "d/a").write_text("new")
    (tmp_path / "d/c").write_text("c")
    assert "a': File exists" in fs("-put d", 1)
    assert fs("-cat d/a d/c") == "abcc"
    fs("-put -f d")
    fs("-cp d copy")
    fs("-mv copy/a z d/e")
    assert fs("-cat d/e/a") == "new"
    assert fs("-find . -name '[az]'").split() == ["d/a", "d/e/a", "d/e/z"]


def test_put_from_stdin_with_generic_options(fs):
    fs("-put - new/f -Ddfs .replication=1 -D dfs.blocksize=2", stdin=b"hello")
    fs("-appendToFile - new/f", stdin=b"!")
    assert fs("-stat '%r %o %b' new/f") + fs("-cat new/f") == "1 2 6\nhello!"


def test_getmerge_concatenates_files_and_keeps_target_on_error(fs, tmp_path):
    fs("-getmerge -nl d z out")
    assert (tmp_path / "out").read_text() == "abc\n\n"
    fs("-getmerge d nothing out", 1)
    fs("-getmerge -nl -skip-empty-file z d other")
    assert [(tmp_path / name).read_text() for name in ("out", "other")] == ["abc\n\n", "abc\n"]
    assert "Is a directory" in fs("-getmerge d .", 1)


def test_move_from_local_deletes_only_what_it_stored(fs, tmp_path):
    (tmp_path / "tree/below").mkdir(parents=True)
    for name in ("z", "tree/below/f"):
        (tmp_path / name).write_text(name)
    assert "File exists" in fs("-moveFromLocal z tree .", 1)
    assert [path.name for path in tmp_path.iterdir()] == ["z"]
    assert fs("-cat tree/below/f") == "tree/below/f"


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_local_paths_resolve_tildes_and_symlinks_as_the_os_does(fs, cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("home/thesis", "~", "f", "real/f", "real/sub/x"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "link").symlink_to("real/sub")
    assert "`f' and `real/f' have the same target" in fs("-moveFromLocal ? link/../sub/../f d", 1)
    fs("-moveFromLocal ? d")
    assert cluster.fs.read_bytes("d/~") == b"~" and (tmp_path / "home/thesis").exists()
    cluster.fs.put("link/../f", "linked")
    cluster.fs.put("~/thesis")
    assert fs("-cat linked thesis") == "real/fhome/thesis"
    (tmp_path / "real/f").chmod(0o600)
    fs("-get -f d/a real/f")
    assert (tmp_path / "real/f").stat().st_mode & 0o777 == 0o600


def test_literal_name_with_brackets_takes_precedence_over_glob(fs, cluster):
    for name in ("r[1]", "r1"):
        cluster.fs.write_bytes(name, b"")
    fs("-rm r[1]")
    assert fs("-ls -C r[1]") == "r1\n"


def test_touch_creates_files_and_sets_modification_time(fs):
    fs("-touch -c absent")
    fs("-touchz new")
    fs("-touch -t 20200102:120000 new d/a")
    assert fs("-ls -C -t . d/a").split()[2:] == ["new", "d/a"]
    assert fs("-stat d/a").startswith("2020-01-0")


def test_permissions_deny_access_by_other_users(fs):
    fs("-mkdir /of-sticky-test")
    assert "access=WRITE" in fs("-touchz ~/mine", 1, user="bob")
    assert "sticky" in fs("-rm -r /of-sticky-test", 1, user="bob")
    assert "changing permissions" in fs("-chmod 777 ~/z", 1, user="bob")
    assert fs("-cat ~/d/a", user="bob") == "abc"
    fs("-chmod -R go-rwx d")
    assert "access=EXECUTE" in fs("-cat ~/d/a", 1, user="bob")
    assert "Permission denied" in fs("-du ~", 1, user="bob")
    fs("-test -w ~/z", 1, user="bob")
    fs("-chown -R bob:staff ~/d", user="admin")
    assert fs("-stat '%u:%g %a' ~/d/a", user="bob") == "bob:staff 600\n"
    fs("-rm -r /of-sticky-test", user="admin")


@pytest.mark.parametrize(
    ("mode_spec", "expected"),
    {
        "1750": 0o1750,
        "+x": 0o755,
        "go=": 0o600,
        "u+x,a+X": 0o755,
        "+X": 0o644,
        "-w": 0o444,
        "+t": 0o1644,
    }.items(),
)
def test_compute_mode_applies_octal_and_symbolic_modes(mode_spec, expected):
    assert compute_mode(mode_spec, 0o644, is_directory=False) == expected


def test_sizes_are_rounded_as_in_hadoop():
    sizes = map(format_hadoop_size, (1023, 1024, 1025, 1536, 2**20 - 1, 128 * 2**20))
    assert list(sizes) == ["1023", "1 K", "1.0 K", "1.5 K", "1.0 M", "128 M"]


@pytest.mark.parametrize("name", ["..", "CON", "nul.txt", "a:b", "a.", "a\\b", "C:", "a?"])
def test_reserved_windows_file_names_are_rejected(name):
    assert not platform_support.is_plain_file_name(name, windows=True)
    assert platform_support.is_plain_file_name("console.txt", windows=True)


def test_get_writes_nothing_outside_its_target(fs, cluster, tmp_path, monkeypatch):
    for name in ("d/CON", "d/a:b", "d/e/../up"):
        cluster.fs.write_bytes(name, b"x")
    monkeypatch.setattr(platform_support.is_plain_file_name, "__defaults__", (True,))
    assert fs("-get d target", 1).count("cannot be a file's name") == 2
    paths = sorted(path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*"))
    assert paths == ["target", "target/a", "target/e", "target/e/b", "target/up"]
