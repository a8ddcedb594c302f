"""`minimr diff`."""

import gzip
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from minimr.client.api.comparison import compare_as_multisets
from minimr.client.cli.diff import compare_outputs


def encode_parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


@pytest.fixture
def run_diff(tmp_path, monkeypatch, capsys):
    """Return a function that writes `files`, runs the command, and returns its code and text."""
    monkeypatch.chdir(tmp_path)

    def run_command(files, *arguments):
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data)
        exit_code = compare_outputs.main(list(arguments or "ab"), standalone_mode=False)
        return exit_code, "".join(capsys.readouterr())

    return run_command


@pytest.mark.parametrize(
    "expected",
    [b"x\t1\ny\t2\n", b"\xef\xbb\xbfy\t2\r\nx\t1", "x\t1\r\ny\t2\r\n".encode("utf-16")],
)
def test_parts_compression_and_line_endings_do_not_matter(run_diff, expected):
    parts = {"a/part-0.gz": gzip.compress(b"y\t2\n"), "a/part-1": b"x\t1\n", "a/_SUCCESS": b"z"}
    exit_code, text = run_diff(parts | {"b": expected})
    assert (exit_code, text.splitlines()[-1]) == (0, "Equal: 2 records.")


def test_duplicates_are_counted(run_diff):
    exit_code, text = run_diff({"a": b"x\nx\nx\n\xff\n", "b": b"x\ny \n\xff\n"})
    assert exit_code == 1
    assert text.splitlines()[2:] == [
        "Different: 2 of 4 records only in A (<), and 1 of 3 only in B (>).",
        "< 'x' (2 times)",
        "> 'y '",
    ]


def test_order_matters_only_on_request(run_diff):
    files = {"a/part-99999": b"x\n", "a/part-100000": b"y\n", "b": b"y\nx\n", "c": b"x\ny\n"}
    assert run_diff(files)[0] == run_diff({}, "--ordered", "a", "c")[0] == 0
    exit_code, text = run_diff({}, "--ordered", "a", "b")
    assert exit_code == 1 and "< record 1: 'x'" in text


def test_csv_header_is_counted_once(run_diff):
    files = {"a/0": b'k,v\n"x\ny",1\n', "a/1": b"k,v\nz,2\n", "b": b'k,v\n"z","2"\n"x\ny",1\n'}
    assert run_diff(files)[0] == 0
    assert run_diff({}, "--format", "text", "a", "b")[0] == 1
    assert run_diff({"c.csv": b'k,w\nz,2\n"x\ny",1\n'}, "a", "c.csv")[0] == 1


def test_parquet_is_compared_by_rows(run_diff):
    files = {
        "a/0": encode_parquet(k=["x"], v=[1]),
        "a/1": encode_parquet(k=["y"], v=[2]),
        "b": encode_parquet(v=[2, 1], k=["y", "x"]),
        "c": encode_parquet(k=["x", "y"], v=[1, 3]),
        "d.csv": b"k,v\r\nx,1\r\ny,2\r\n",
    }
    assert run_diff(files)[0] == run_diff({}, "a", "d.csv")[0] == 0
    exit_code, text = run_diff({}, "a", "c")
    assert exit_code == 1 and "k='y', v=3" in text


def test_named_outputs_are_compared_by_name(run_diff):
    exit_code, text = run_diff({"a/odd/part-0": b"1\n", "b/even/part-0": b"1\n"})
    assert exit_code == 1 and "Different in even/" in text and "Different in odd/" in text


@pytest.mark.parametrize(
    ("path", "message"),
    [("./none", "No such file"), ("c.gz", "cannot be unpacked"), ("./a", "A and B are both")],
)
def test_error_exits_with_2(run_diff, path, message):
    exit_code, text = run_diff({"a": b"x\n", "c.gz": gzip.compress(b"x\n")[:-4]}, "a", path)
    assert exit_code == 2 and message in text


def test_path_is_in_the_store_unless_it_exists_locally(run_diff, cluster, monkeypatch):
    monkeypatch.setenv("MINIMR_CLUSTER", str(cluster.launcher.cluster_file))
    monkeypatch.setenv("MINIMR_USER", cluster.user)
    cluster.fs.write_bytes("a/part-0", b"x\n")
    assert run_diff({"b": b"x\n"})[0] == 0
    assert run_diff({"a": b"y\n"})[0] == 1
    assert run_diff({}, "minimr://a", "b")[0] == 0
    assert run_diff({}, "none", "b")[0] == 2


def test_records_are_not_kept_in_memory():
    first, second = ((f"{i:01000}" for i in range(start, start + 5000)) for start in (0, 5000))
    tracemalloc.start()
    try:
        summaries = compare_as_multisets(first, second, max_examples=3)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()
    assert [(s.unmatched_count, len(s.examples)) for s in summaries] == [(5000, 3)] * 2
