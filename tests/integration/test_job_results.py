"""What `Job` returns and displays: pairs, tables, progress, notices and HTML."""

import io
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write_job

from minimr.client import Cluster, JobFailed
from minimr.errors import InvalidArgumentError

EMIT_PAIRS = """
def mapper(index, ctx):
    if index == 0:
        for name, pairs in ctx.params["outputs"].items():
            yield from () if name else pairs
            for pair in pairs if name else ():
                ctx.write(name, *pair)
"""
SHAPES = {
    "tuples": [(("a", 1), (2.5, None, True)), (("b", 2), (3.5, None, False))],
    "rows": [(None, {"id": "007", "size": 1}), (None, {"id": "x,\n", "size": 2.5})],
    "scalars": [("a", 1), ("b", None)],
    "lists": [("a", [1]), ("b", [2, 3])],
    "dates": [(date(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5))],
    "other": [(None, (Decimal("1.50"), b"x", {"a": 1})), (None, None)],
}


@pytest.fixture
def submit_pairs(cluster, tmp_path):
    """Submits a job that writes the given pairs, by output name."""
    job_file = write_job(
        tmp_path, EMIT_PAIRS, input={"range": 1}, reducers=0, params={"outputs": {}}
    )
    return lambda outputs, **keys: cluster.submit(job_file, params={"outputs": outputs}, **keys)


def test_pairs_keep_their_types_and_tables_match_parquet_output(submit_pairs):
    outputs = {"": SHAPES["tuples"], **SHAPES}
    job = submit_pairs(outputs)
    parquet_job = submit_pairs(outputs, output="out", output_format="parquet")
    for name, pairs in outputs.items():
        assert repr(list(job.iter_pairs(name))) == repr(pairs)
        assert job.to_arrow(name) == parquet_job.to_arrow(name)
        assert job.to_arrow(name) == pq.read_table(io.BytesIO(parquet_job.read(name)))
    assert job.to_arrow().to_pylist()[0] == (
        {"key_1": "a", "key_2": 1, "value_1": 2.5, "value_2": None, "value_3": True}
    )
    assert list(job.iter_pairs("row")) == []
    with pytest.raises(InvalidArgumentError, match=r"without `output`, or use to_arrow"):
        parquet_job.iter_pairs()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("output_format", "names"),
    [("csv", ["rows", "scalars", "dates"]), ("jsonl", ["rows", "scalars", "tuples", "lists"])],
)
def test_text_tables_match_parquet_output(submit_pairs, output_format, names):
    outputs = {name: SHAPES[name] for name in names}
    job = submit_pairs(outputs, output="out", output_format=output_format, compress="gzip")
    expected = submit_pairs(outputs, output_format="parquet")
    for name in ("", *names):
        assert job.to_arrow(name) == expected.to_arrow(name)


@pytest.mark.slow
def test_csv_without_header_keeps_ragged_rows_and_long_integers(submit_pairs):
    job = submit_pairs({"": [(1, 10**30), (2, (3, "x"))]}, output="out", output_format="csv")
    assert job.to_arrow().to_pydict() == (
        {"column_1": [1, 2], "column_2": [str(10**30), "3"], "column_3": [None, "x"]}
    )


@pytest.mark.slow
def test_parts_with_different_types_form_one_table_in_order(cluster, tmp_path):
    code = """
    def mapper(line):
        yield int(line), 1
    def partitioner(key, reducers):
        return key
    def reducer(key, values):
        yield key, [None, 1, 2.5][key % 3]
    """
    job_file = write_job(tmp_path, code, "".join(f"{n}\n" for n in range(10)), reducers=12)
    cluster.fs.put(tmp_path / "input")
    job = cluster.submit(job_file)
    assert job.to_arrow().schema == pa.schema({"key": pa.int64(), "value": pa.float64()})
    assert job.to_arrow()["value"].to_pylist() == [None, 1, 2.5] * 3 + [None]
    assert job.to_pandas()["key"].tolist() == list(range(10))


@pytest.mark.slow
@pytest.mark.parametrize(
    "key",
    [
        (date(2024, 1, 2), datetime(1960, 1, 2, 3, 4, 5, 6)),
        (datetime(2024, 1, 2, tzinfo=UTC), Decimal("1.50")),
    ],
)
def test_shuffled_date_and_decimal_keys_keep_their_types(submit_pairs, key):
    job = submit_pairs({"": [(key, 1), (key, 2)]}, reducers=1, reducer="sum")
    assert repr(list(job.iter_pairs())) == repr([(key, 3)])
    assert job.to_arrow() == pa.table({"key_1": [key[0]], "key_2": [key[1]], "value": [3]})


@pytest.mark.slow
def test_parquet_input_types_are_preserved(cluster, tmp_path):
    table = pa.table({"n": pa.array([1, None], pa.int16()), "t": pa.array([1, 2], "timestamp[ns]")})
    pq.write_table(table, tmp_path / "in.parquet")
    cluster.fs.put(tmp_path / "in.parquet")
    code = "def mapper(row): yield None, row"
    job_file = write_job(tmp_path, code, input="in.parquet", format="parquet", reducers=0)
    assert cluster.submit(job_file).to_arrow() == table


@pytest.mark.slow
def test_results_that_are_not_tables_name_the_remedy(submit_pairs, monkeypatch):
    job = submit_pairs({"mixed": [("a", 1), ("b", "x")]})
    assert list(job.iter_pairs()) == [] and job.to_arrow().shape == job.to_pandas().shape == (0, 0)
    with pytest.raises(InvalidArgumentError, match=r"value mixes int and str.*iter_pairs"):
        job.to_arrow("mixed")
    with pytest.raises(InvalidArgumentError, match=r'wrote text.*output_format="parquet"'):
        submit_pairs({"": [("a", 1)]}, output="out").to_arrow()
    with pytest.raises(JobFailed, match="cannot name an output"):
        submit_pairs({"a/b": [("a", 1)]}).to_arrow()
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="pip install pandas"):
        job.to_pandas()


@pytest.mark.slow
def test_class_that_only_the_job_can_import_is_reported(cluster, tmp_path):
    code = "class Point: pass\ndef mapper(index): yield index, Point()"
    job = cluster.submit(write_job(tmp_path, code, input={"range": 1}, reducers=0))
    with pytest.raises(InvalidArgumentError, match=r"cannot be unpickled.*importable"):
        list(job.iter_pairs())


@pytest.mark.slow
def test_notices_are_reported_once_and_html_is_escaped(cluster, tmp_path, capsys):
    code = """
    import os
    def mapper(index, ctx):
        ctx.count("<i>counter")
        if not os.path.exists(ctx.params["marker"]):
            open(ctx.params["marker"], "w").close()
            raise ValueError("<script>")
        yield index, 1
    """
    job_file = write_job(tmp_path, code, input={"range": 1}, name="<b>name", params={"marker": ""})
    messages = []
    with Cluster.connect(cluster.launcher.cluster_file, cluster.user, messages.append) as client:
        job = client.submit(job_file, params={"marker": str(tmp_path / "marker")})
        assert repr(job) == f"<Job {job.id}>"
        status = job.wait()
        assert list(job.iter_pairs()) == [(0, 1)]
        assert [messages.count(f"{job.id}: {notice}") for notice in status.notices] == [1]
        assert capsys.readouterr() == ("", "")
        assert "<svg" in job._repr_html_()
        for html in (job._repr_html_(), status._repr_html_()):
            assert "&lt;b&gt;name" in html and "&lt;i&gt;counter" in html and "<script" not in html
    assert "last known status" in job._repr_html_()
    assert repr(job).startswith(f"<Job {job.id} succeeded in ")
    assert repr(status).startswith(f"<JobStatus {job.id} '<b>name' succeeded in ")


@pytest.mark.slow
def test_interrupt_on_a_terminal_leaves_the_job_running(cluster, tmp_path, monkeypatch):
    class FakeTerminal(io.StringIO):
        def isatty(self):
            return True

    code = """
    import time
    def mapper(index):
        time.sleep(300)
        yield index, 1
    """
    job = cluster.submit(write_job(tmp_path, code, input={"range": 1}))
    statuses = [job.status()]

    def poll_then_interrupt():
        if not statuses:
            raise KeyboardInterrupt
        return statuses.pop()

    monkeypatch.setattr(job, "poll_status", poll_then_interrupt)
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    try:
        with pytest.raises(KeyboardInterrupt, match="was not killed"):
            job.wait()
        assert "map " in terminal.getvalue() and "0/1 done" in terminal.getvalue()
        assert job.status().state == "RUNNING"
    finally:
        job.kill()
