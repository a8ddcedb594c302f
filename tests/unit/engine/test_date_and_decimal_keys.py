"""Dates, datetimes and decimals as keys."""

import io
import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal, localcontext
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_and_get_error, run_and_get_output, run_inline, write_job

from minimr.engine.batch import columns
from minimr.engine.batch.array_conversion import to_engine_column
from minimr.engine.batch.arrow_values import to_python
from minimr.engine.batch.datetimes import normalize_datetime
from minimr.engine.batch.decimals import normalize_decimal
from minimr.engine.batch.key_encoding import encode_sort_key
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.batch.keys import MIXED, KeyOrder
from minimr.engine.batch.nanoseconds import add_nanoseconds
from minimr.engine.batch.text import TextEncoder
from minimr.engine.shuffle.hashing import hash_column, hash_key, hash_partitions
from minimr.errors import NonRetryableJobError

PARIS = ZoneInfo("Europe/Paris")
EAST = timezone(timedelta(hours=2))
NOON = datetime(2024, 1, 1, 12)
IMPORTS = """
from datetime import *
from decimal import Decimal as D
from zoneinfo import ZoneInfo
import numpy as np
import pyarrow as pa
T = datetime.fromisoformat
"""
EVAL = IMPORTS + "def mapper(line): yield eval(line), 1\n"
SUM = "def add(key, values): yield key, sum(values)\n"


def parse_decimals(text):
    return list(map(Decimal, text.split()))


def format_keys(column):
    lines = TextEncoder("\t").encode_batch(KeyValueBatch(column, pa.nulls(len(column))))
    return bytes(lines).decode().splitlines()


# Each list is in ascending order, and has no equal items.
TYPED_KEYS = {
    "dates": [date.min, date(1969, 12, 31), date(1970, 1, 1), date.max],
    "naive": [datetime.min, datetime(1969, 12, 31, 1, 2, 3, 4000), NOON, datetime.max],
    "offsets": [
        NOON.replace(tzinfo=EAST),
        NOON.replace(minute=1, tzinfo=timezone(timedelta(hours=2), "EET")),
        NOON.replace(tzinfo=timezone(timedelta(seconds=1, microseconds=5))),
        NOON.replace(tzinfo=UTC),
    ],
    "repeated hour": [
        datetime(2024, 10, 27, 2, 30, tzinfo=PARIS),
        datetime(2024, 10, 27, 2, 15, tzinfo=PARIS, fold=1),
        datetime(2100, 7, 1, tzinfo=PARIS),
    ],
    "decimals": parse_decimals(
        f"-{'9' * 18}.{'9' * 18} -1.5 -1.25 -0.50 -0.00 1E-9 0.10 1 9.9E+2 1E+3 {'9' * 18}"
    ),
}
MIXED_KEYS = {
    "limits": [datetime.min.replace(tzinfo=EAST), datetime.max.replace(tzinfo=UTC)],
    "skipped hour": [datetime(2024, 3, 31, 2, 30, tzinfo=PARIS)],
    "nanoseconds": [NOON, add_nanoseconds(NOON, 1), add_nanoseconds(NOON, 999)],
    "long decimals": parse_decimals(
        f"-Inf -1E+999999999 -1E+400 -1.{'0' * 5000}2 -1.{'0' * 5000}1 -1 -1E-400 0 "
        f"1E-999999999 0.{'9' * 40} 1 1.{'0' * 5000}1 1E+400 Inf NaN"
    ),
    "integers": [None, -(2**70) - 1, Decimal(-(2**70)), 2**70, Decimal(f"{2**70}.5"), 2**70 + 1],
}


@pytest.mark.parametrize("name", TYPED_KEYS | MIXED_KEYS)
def test_key_column_preserves_sorts_hashes_and_formats_keys(name):
    expected = (TYPED_KEYS | MIXED_KEYS)[name]
    keys = random.Random(1).sample(expected, len(expected))
    with localcontext(prec=3):
        column = KeyOrder().to_column(keys)
        assert (column.type == MIXED) == (name in MIXED_KEYS)
        assert repr(columns.to_list(column.take(KeyOrder().sort_indexes(column)))) == repr(expected)
        assert repr(sorted(keys, key=encode_sort_key)) == repr(expected)
        assert hash_column(column).tolist() == list(map(hash_key, keys))
        assert format_keys(column) == [str(key) for key in keys if key is not None]


@pytest.mark.parametrize(
    "keys",
    [
        [Decimal(100), Decimal("1E+2"), Decimal("100." + "0" * 50), 100],
        [Decimal(-(10**40) - 7), -(10**40) - 7],
        parse_decimals("0 -0.0 0E+999999999"),
        parse_decimals("-0.5 -0.500"),
        parse_decimals("NaN -NaN sNaN"),
        [NOON.replace(tzinfo=UTC), NOON.replace(hour=13, tzinfo=PARIS)],
        [
            datetime.min.replace(tzinfo=EAST),
            datetime(1, 1, 1, 1, tzinfo=timezone(timedelta(hours=3))),
        ],
    ],
)
def test_equal_keys_have_one_sort_key_hash_and_normal_form(keys):
    assert len(set(map(encode_sort_key, keys))) == len(set(map(hash_key, keys))) == 1
    normalize = normalize_datetime if isinstance(keys[0], datetime) else normalize_decimal
    assert len({repr(normalize(key)) for key in keys if type(key) is not int}) == 1
    assert encode_sort_key(normalize(keys[0])) == encode_sort_key(keys[0])


@pytest.mark.parametrize(
    "create_key",
    [
        lambda n: NOON + timedelta(hours=n),
        lambda n: NOON.date() + timedelta(weeks=n),
        lambda n: Decimal(n) / 100,
    ],
)
def test_evenly_spaced_keys_fill_all_partitions(create_key):
    keys = KeyOrder().to_column(list(map(create_key, range(2000))))
    for reducer_count in (7, 8, 10):
        counts = np.bincount(hash_partitions(keys, reducer_count), minlength=reducer_count)
        assert counts.min() > 0.5 * len(keys) / reducer_count


@pytest.mark.parametrize(
    "array",
    [
        pa.array([0, -1, 10**9], pa.timestamp("s")),
        pa.array([5, -1, 10**18], pa.timestamp("ns", "Europe/Paris"))[1:],
        pa.array([1, -1], pa.timestamp("ms", "+05:30")),
        pa.array([1, None], pa.timestamp("ns")),
        pa.array([date.min, date.max], pa.date64()),
        pa.array([datetime.min, datetime.max]),
        pa.array(parse_decimals("1 0 -0.5 1E-8"), pa.decimal128(20, 8)),
        pa.array(parse_decimals("1 1E+50"), pa.decimal256(70, 2)),
        pa.array([Decimal("1.5"), None]),
    ],
    ids=lambda array: str(array.type),
)
def test_batch_mapper_array_gives_the_keys_of_a_record_mapper(array):
    column, expected = to_engine_column(array), to_python(array)
    assert repr(columns.to_list(column)) == repr(expected)
    assert format_keys(column) == [str(key) for key in expected if key is not None]
    assert len(to_engine_column(array[:0])) == 0
    if KeyOrder().is_valid_key_column(column):
        assert hash_column(column).tolist() == list(map(hash_key, expected))


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("M", date(2024, 1, 1)), ("D", date(2024, 1, 1)), ("h", NOON), ("ns", NOON)],
)
def test_numpy_datetimes_are_converted_by_unit(unit, expected):
    array = np.array([NOON, "NaT"], f"M8[{unit}]")
    assert columns.to_list(to_engine_column(array)) == [expected, None]
    assert columns.to_list(to_engine_column(array[:1])) == [expected]


@pytest.mark.parametrize(
    "array", [pa.array([10**12], pa.timestamp("s")), np.array([2**32], "M8[D]")]
)
def test_year_above_9999_is_an_error(array):
    with pytest.raises(NonRetryableJobError, match="outside the years 1 to 9999"):
        to_engine_column(array)


@pytest.mark.parametrize(
    ("zone", "start"),
    [
        ("Europe/Paris", "2024-03-28"),
        ("Australia/Lord_Howe", "2024-04-03"),
        ("Pacific/Apia", "2011-12-27"),  # It skipped a whole day.
    ],
)
def test_datetimes_around_a_zone_transition_are_preserved(zone, start):
    times = [datetime.fromisoformat(start) + timedelta(minutes=25 * n) for n in range(400)]
    instants = [time.replace(tzinfo=UTC).astimezone(ZoneInfo(zone)) for time in times]
    local_times = [time.replace(tzinfo=ZoneInfo(zone)) for time in times]
    assert KeyOrder().to_column(instants).type != MIXED
    for keys in (instants, local_times):
        column = KeyOrder().to_column(keys)
        assert repr(columns.to_list(column)) == repr(keys)
        assert format_keys(column) == list(map(str, keys))


INSTANTS = "T('2024-01-01 14:00+02:00')|T('2024-01-01 13:00Z')|T('2024-01-01 12:00Z')"


@pytest.mark.parametrize("split_size", [1, 1000])
@pytest.mark.parametrize(
    ("options", "keys", "expected"),
    [
        ({}, "D('10')|D('2.50')|D('2.5')|10|None", "1|2.50\t2|10\t2"),
        ({"combiner": "job.py:add"}, "D('NaN')|D('1.0')|D('sNaN')|D('1')", "1.0\t2|NaN\t2"),
        (
            {"reducer": "job.py:add", "order": "desc"},
            INSTANTS,
            "2024-01-01 13:00:00+00:00\t1|2024-01-01 14:00:00+02:00\t2",
        ),
        (
            {"partitioner": "job.py:get_hour", "reducers": 24},
            INSTANTS,
            "2024-01-01 14:00:00+02:00\t2|2024-01-01 13:00:00+00:00\t1",
        ),
        (
            {"group_by": 1, "reducer": "job.py:add", "order": ["desc", "desc"]},
            "D('1.0'),date.min|D('2'),date.min|D('1.00'),date.max",
            "2\t1|1.00\t2",
        ),
        (
            {"partition_by": 1, "partitioner": "range", "reducers": 2},
            "date.max,D(1)|date.min,D(10)|date.min,D(9)",
            "0001-01-01\t9\t1|0001-01-01\t10\t1|9999-12-31\t1\t1",
        ),
        (
            {},
            "np.datetime64(1,'ns')|np.datetime64(0,'ns')|T('1970-01-01')|np.datetime64('NaT','s')",
            "1|1970-01-01 00:00:00\t2|1970-01-01 00:00:00.000000001\t1",
        ),
    ],
)
def test_group_has_its_first_key_at_any_split_size(tmp_path, options, keys, expected, split_size):
    code = EVAL + SUM + "def get_hour(key, reducers): return key.hour\n"
    options = {"reducer": "sum", "split_size": split_size} | options
    output = run_and_get_output(tmp_path, code, keys.replace("|", "\n"), **options)
    assert output.splitlines() == expected.split("|")


@pytest.mark.parametrize("split_size", [1, 1000])
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("T('2024-01-01')|T('2024-01-01 00:00Z')", "is a naive datetime in one record, the "),
        ("date.min|datetime.min", "call `.date()`"),
        ("0,1|0,D('0.1')|0,0.1", "Field 2 of the keys is a Decimal in one record"),
        ("date.min|'0001-01-01'", "and text in another"),
    ],
)
def test_incomparable_keys_fail_at_any_split_size(tmp_path, keys, expected, split_size):
    error = run_and_get_error(tmp_path, EVAL, keys.replace("|", "\n"), split_size=split_size)
    assert expected in error


def test_later_step_receives_keys_of_a_batch_mapper_with_their_zone(tmp_path):
    code = IMPORTS + (
        "def parse(lines): return lines.cast('int64').cast(pa.timestamp('s', 'Asia/Tokyo')), 1\n"
        "def describe(key, count): yield key.date(), f'{key.tzinfo} {key.hour} {count}'\n"
    )
    steps = [
        {"batch_mapper": "job.py:parse", "reducer": "sum"},
        {"order": "desc"},
        {"mapper": "job.py:describe"},
    ]
    output = run_and_get_output(tmp_path, code, "0\n3600\n0\n", steps=steps)
    assert output == "1970-01-01\tAsia/Tokyo 10 1\n1970-01-01\tAsia/Tokyo 9 2\n"


@pytest.mark.parametrize(
    ("output_format", "expected"),
    [
        ("csv", "0001-01-01,2024-01-01 12:00:00,2.50,1\n"),
        ("jsonl", '{"key": ["0001-01-01", "2024-01-01T12:00:00", 2.50], "value": 1}\n'),
    ],
)
def test_keys_are_written_to_text_tables(tmp_path, output_format, expected):
    line = "date.min, T('2024-01-01 12:00'), D('2.50')"
    assert run_and_get_output(tmp_path, EVAL, line, output_format=output_format) == expected


def read_parquet_keys(directory, code, keys):
    job_file = write_job(directory, code, keys.replace("|", "\n"), output_format="parquet")
    status, parts = run_inline(job_file)
    assert status.error is None
    return pq.read_table(io.BytesIO(*parts.values()))["key"].combine_chunks()


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("date.max|date.min", pa.array([date.min, date.max])),
        ("D('10.5')|D('2.25')", pa.array(parse_decimals("2.25 10.50"), pa.decimal128(4, 2))),
        (
            "datetime.fromtimestamp(0, ZoneInfo('Asia/Tokyo'))",
            pa.array([0], pa.timestamp("us", "Asia/Tokyo")),
        ),
        (
            "T('1970-01-01 02:00+02:00')|T('1970-01-01 03:00+03:00')",
            pa.array([0, 0], pa.timestamp("us", "UTC")),
        ),
        ("np.datetime64(1, 'ns')", pa.array([1], pa.timestamp("ns"))),
    ],
)
def test_parquet_column_has_the_type_of_its_keys(tmp_path, keys, expected):
    assert read_parquet_keys(tmp_path, EVAL, keys) == expected


@pytest.mark.parametrize("key", ["D('Inf')", "D('1' * 100)"])
def test_decimal_that_parquet_cannot_hold_is_an_error(tmp_path, key):
    error = run_and_get_error(tmp_path, EVAL, key, output_format="parquet")
    assert "cannot be written as Parquet" in error


@pytest.mark.slow
def test_pandas_timestamps_are_grouped_with_equal_datetimes(tmp_path):
    import pandas as pd

    code = "import pandas as pd" + EVAL
    keys = "pd.Timestamp(1)\npd.Timestamp(0)\nT('1970-01-01')\npd.NaT\n"
    output = run_and_get_output(tmp_path / "text", code, keys, reducer="sum")
    assert output == "1\n1970-01-01 00:00:00\t2\n1970-01-01 00:00:00.000000001\t1\n"
    column = read_parquet_keys(tmp_path / "parquet", code, "pd.Timestamp(1)")
    assert column == pa.array([1], pa.timestamp("ns"))
    key = "pd.Timestamp(np.datetime64('12000-01-01'))"
    assert "outside the years" in run_and_get_error(tmp_path / "error", code, key)
    for item in (NOON, NOON.replace(tzinfo=PARIS)):
        assert repr(columns.to_list(to_engine_column(pd.Series([item])))) == repr([item])
