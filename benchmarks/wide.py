"""Times each feature at two sizes: `uv run benchmarks/wide.py`. An outlier indicates a bug."""

import contextlib
import gzip
import tempfile
from pathlib import Path

import click
import data
import numpy as np
import pyarrow as pa
import pyarrow.parquet
from timing import measure_median_seconds

from minimr.client import Cluster

CODE = """
from datetime import date, datetime
from decimal import Decimal
import pyarrow as pa
def parse_line(text):
    key, number, _ = text.split(",")
    yield key, int(number)
def parse_and_count_line(text, ctx):
    ctx.count("lines")
    key, number, _ = text.split(",")
    yield key, int(number)
def parse_row(fields):
    yield fields["k"], int(fields["n"])
def emit_value_length(key, rest):
    yield key, len(rest)
def emit_tuples(text):
    key, number, word = text.split(",")
    yield (key, int(number)), (word, 1.5)
def emit_lists(text):
    key, *rest = text.split(",")
    yield key, rest
def emit_skewed_keys(text):
    yield "hot" if text[-1] > "c" else text[:6], 1
def emit_number(i):
    yield i % 1000, i
def emit_text_key(text):
    yield text, 1
def emit_date_key(text):
    yield date.fromisoformat(text[:10]), 1
def emit_naive_key(text):
    yield datetime.fromisoformat(text[:19]), 1
def emit_aware_key(text):
    yield datetime.fromisoformat(text), 1
def emit_decimal_key(text):
    yield Decimal(text), 1
def emit_text_array(lines):
    return lines, 1
def emit_timestamp_array(lines):
    return lines.cast(pa.timestamp("s", "UTC")), 1
def count_values(key, values):
    yield key, sum(1 for _ in values)
def get_partition(key, reducers):
    return ord(key[0]) % reducers
"""
CAT = {"command": "cat", "output_separator": ",", "input_separator": ","}
KEY_FIELDS = {"key_fields": "-k1,1 -k2,2nr", "separator": ","}
FEATURES = {
    "text": {},
    "ctx.count on each line": {"mapper": "w.py:parse_and_count_line"},
    "gzip input": {"input": "t.gz"},
    "keyvalue": {"format": "keyvalue", "delimiter": ",", "mapper": "w.py:emit_value_length"},
    "csv": {"format": "csv", "columns": ["k", "n", "w"], "mapper": "w.py:parse_row"},
    "jsonl": {"input": "t.jsonl", "format": "jsonl", "mapper": "w.py:parse_row"},
    "parquet": {"input": "t.parquet", "format": "parquet", "mapper": "w.py:parse_row"},
    "2,000 small files": {"input": "many"},
    "200 reducers": {"reducers": 200},
    "mean": {"reducer": "mean"},
    "Python reducer": {"reducer": "w.py:count_values"},
    "skewed keys": {"mapper": "w.py:emit_skewed_keys", "reducer": "w.py:count_values"},
    "list values": {"mapper": "w.py:emit_lists", "reducer": "w.py:count_values"},
    "tuple keys and values": {"mapper": "w.py:emit_tuples", "reducer": None},
    "timestamps as text keys": {"input": "times.txt", "mapper": "w.py:emit_text_key"},
    "date keys": {"input": "times.txt", "mapper": "w.py:emit_date_key"},
    "naive datetime keys": {"input": "times.txt", "mapper": "w.py:emit_naive_key"},
    "aware datetime keys": {"input": "times.txt", "mapper": "w.py:emit_aware_key"},
    "Decimal keys": {"input": "prices.txt", "mapper": "w.py:emit_decimal_key"},
    **{
        f"batch of {key_type} keys": {
            "input": "times.txt",
            "mapper": None,
            "batch_mapper": f"w.py:emit_{key_type}_array",
        }
        for key_type in ("text", "timestamp")
    },
    "range partitioner": {"reducer": None, "partitioner": "range"},
    "own partitioner": {"partitioner": "w.py:get_partition"},
    **{
        f"{output_format} output": {"reducer": None, "output_format": output_format}
        for output_format in ("text", "csv", "jsonl", "parquet")
    },
    **{f"{codec} output": {"reducer": None, "compress": codec} for codec in ("gzip", "zstd")},
    "csv to parquet": {
        "format": "csv",
        "columns": ["k", "n", "w"],
        "mapper": None,
        "reducers": 0,
        "output_format": "parquet",
    },
    "commands": {"mapper": CAT, "reducer": CAT},
    "commands with key fields": {
        "mapper": CAT | {"key_fields": 2},
        "reducer": CAT,
        "order": KEY_FIELDS,
        "partitioner": KEY_FIELDS,
    },
    "three steps": {
        "mapper": None,
        "reducer": None,
        "reducers": None,
        "steps": [
            {"mapper": "w.py:parse_line", "reducers": 2},
            {"reducers": 2},
            {"reducer": "sum"},
        ],
    },
}


def write_inputs(row_count):
    rng = np.random.default_rng(2)
    keys = (
        data.generate_words(rng, 100_000, 9)
        .take(rng.integers(0, 100_000, row_count))
        .cast("string")
    )
    table = pa.table(
        {
            "k": keys,
            "n": rng.integers(0, 10**6, row_count),
            "w": data.generate_words(rng, row_count, 12),
        }
    )
    text = data.join_fields(*(column.combine_chunks() for column in table.columns), separator=",")
    Path("t.txt").write_bytes(text)
    Path("t.gz").write_bytes(gzip.compress(text, 1))
    lines = text.splitlines(keepends=True)
    Path("t.jsonl").write_bytes(
        b"".join(b'{"k": "%s", "n": %s}\n' % tuple(x.split(b",")[:2]) for x in lines)
    )
    pyarrow.parquet.write_table(table, "t.parquet", row_group_size=100_000)
    times = np.datetime64("2024-01-01T00:00:00") + rng.integers(0, 10**8, row_count).astype("m8[s]")
    Path("times.txt").write_text("".join(f"{text}+02:00\n" for text in times.astype(str)))
    Path("prices.txt").write_text("".join(f"{n / 100:.2f}\n" for n in table["n"].to_pylist()))
    Path("many").mkdir()
    for number in range(2000):
        Path("many", str(number)).write_bytes(b"".join(lines[number::2000]))
    Path("w.py").write_text(CODE)


def time_features(row_count):
    """Return the seconds of each feature, on inputs that it writes to the working directory."""
    write_inputs(row_count)
    default_keys = {"input": "t.txt", "mapper": "w.py:parse_line", "reducer": "sum", "reducers": 2}
    features = FEATURES | {"range": {"input": {"range": row_count}, "mapper": "w.py:emit_number"}}
    times = {}
    with Cluster.embedded(2, slots=1, replication=1) as cluster:
        for path in ("t.txt", "t.gz", "t.jsonl", "t.parquet", "times.txt", "prices.txt", "many"):
            cluster.fs.put(path)
        for name, keys in features.items():
            job = {key: value for key, value in (default_keys | keys).items() if value is not None}
            times[name] = measure_median_seconds(lambda job=job: cluster.submit(job).wait(), 1)
    return times


@click.command()
@click.option("--rows", default=300_000, help="The rows of the smaller input.")
def main(rows):
    columns = []
    for row_count in (rows, 10 * rows):
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            columns.append(time_features(row_count))
    print(f"| Feature | {rows:,} rows, s | Ten times, s |\n|---|---|---|")
    for name, seconds in columns[0].items():
        print(f"| {name} | {seconds:.2f} | {columns[1][name]:.2f} |")


if __name__ == "__main__":
    main()
