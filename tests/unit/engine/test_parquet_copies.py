"""Random Arrow tables round-trip through a Parquet job, as verified with pyarrow and DuckDB."""

import io
import random
from datetime import date
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from helpers import run_inline, write_job

PASS_THROUGH = "def mapper(row): yield row['id'], {k: v for k, v in row.items() if k != 'id'}"
LEAVES = [
    (pa.bool_(), lambda rng: rng.random() < 0.5),
    (pa.int8(), lambda rng: rng.randint(-128, 127)),
    (pa.int32(), lambda rng: rng.randint(-9, 9)),
    (pa.uint64(), lambda rng: rng.getrandbits(rng.choice([3, 64]))),
    (pa.float32(), lambda rng: rng.choice([0.0, 0.1, float("nan"), 2.75])),
    (pa.float64(), lambda rng: rng.choice([0.0, -0.0, float("inf"), rng.random()])),
    (pa.string(), lambda rng: rng.choice(["", "é\n", "007"])),
    (pa.large_binary(), lambda rng: rng.randbytes(rng.randint(0, 3))),
    (pa.binary(2), lambda rng: rng.randbytes(2)),
    (pa.decimal128(30, 4), lambda rng: Decimal(f"{rng.getrandbits(rng.choice([4, 90]))}e-4")),
    (pa.date32(), lambda rng: date.fromordinal(rng.randint(1, 3_000_000))),
    (pa.timestamp("ms"), lambda rng: rng.randint(-(10**13), 10**14)),
    (pa.timestamp("us", "Europe/Oslo"), lambda rng: rng.randint(0, 2 * 10**15)),
    (pa.timestamp("ns"), lambda rng: rng.randint(-(10**18), 10**18)),
    (pa.timestamp("ns", "UTC"), lambda rng: rng.randint(0, 10**15) * rng.choice([1, 1000])),
    (pa.time64("ns"), lambda rng: rng.randrange(86_400 * 10**9)),
    (pa.duration("ns"), lambda rng: rng.randint(-(10**15), 10**15)),
]


def draw_type(rng, depth):
    """Return an Arrow type and a function that draws one of its values."""
    shape = rng.choice(["leaf"] * 3 + ["list", "struct", "map"]) if depth else "leaf"
    if shape == "leaf":
        data_type, draw = rng.choice(LEAVES)
    else:
        (first, draw_first), (second, draw_second) = (draw_type(rng, depth - 1) for _ in range(2))
        data_type, draw = {
            "list": (pa.list_(first), lambda r: [draw_first(r) for _ in range(r.randint(0, 2))]),
            "struct": (
                pa.struct({"a": first, "b": second}),
                lambda r: {"a": draw_first(r), "b": draw_second(r)},
            ),
            "map": (
                pa.map_(pa.string(), first),
                lambda r: [(key, draw_first(r)) for key in "xy"[: r.randint(0, 2)]],
            ),
        }[shape]
    null_probability = rng.choice([0, 0.3, 0.3, 0.9, 1])
    return data_type, lambda r: None if r.random() < null_probability else draw(r)


def write_random_dataset(rng, directory):
    columns = {f"c{index}": draw_type(rng, depth=2) for index in range(rng.randint(1, 5))}
    partitions = rng.choice(
        [["", ""], ["year=2023/country=NO", "year=2024/country=a%2Fb"], ["n=1", "n=2", "n=-3"]]
    )
    is_categorical = rng.random() < 0.3
    for index, partition in enumerate(partitions):
        row_count = rng.randint(1, 12)
        arrays = {"id": pa.array(range(100 * index, 100 * index + row_count), pa.int64())}
        for name, (data_type, draw) in columns.items():
            arrays[name] = pa.array([draw(rng) for _ in range(row_count)], data_type)
        if is_categorical:
            arrays["tag"] = pa.array(rng.choices("abc", k=row_count)).dictionary_encode()
        (directory / partition).mkdir(parents=True, exist_ok=True)
        pq.write_table(
            pa.table(arrays), directory / partition / f"{index}.parquet", rng.randint(2, 9)
        )


def read_with_pyarrow(directory):
    table = ds.dataset(directory, partitioning="hive").to_table()
    return table.rename_columns(["id", *table.column_names[1:]]).sort_by("id")


def to_comparable(table):
    """Serialize `table`, because NaN is unequal to itself and Python has no nanosecond type."""
    if "tag" in table.column_names:  # The order of a dictionary is arbitrary.
        table = table.drop_columns("tag").append_column("tag", table["tag"].cast(pa.string()))
    pq.write_table(table.combine_chunks(), file := io.BytesIO(), store_schema=False)
    return file.getvalue()


def read_with_duckdb(directory, column_names):
    relation = duckdb.sql(f"FROM read_parquet('{directory}/**/*', hive_partitioning = false)")
    relation = relation.select(", ".join([relation.columns[0], *column_names]))
    return list(map(str, relation.types)), sorted(relation.select("COLUMNS(*)::VARCHAR").fetchall())


def check_copy(directory, seed):
    rng = random.Random(seed)
    write_random_dataset(rng, directory / "input")
    code, reducers = ("", PASS_THROUGH)[seed // 5 % 2], seed % 5
    options = {
        "format": "parquet",
        "output_format": "parquet",
        "split_size": rng.choice([200, 1 << 20]),
    }
    job = write_job(directory, code, input="input", reducers=reducers, **options)
    status, parts = run_inline(job, memory=rng.choice([1024, 1 << 29]))
    assert status.error is None, status.error
    (output := directory / "output").mkdir()
    for name, data in parts.items():
        (output / name).write_bytes(data)
    assert len({pq.read_schema(output / name) for name in parts}) == 1
    expected, actual = read_with_pyarrow(directory / "input"), read_with_pyarrow(output)
    assert actual.schema == expected.schema
    assert to_comparable(actual) == to_comparable(expected)
    (reference := directory / "reference").mkdir()
    pq.write_table(expected, reference / "all")
    names = expected.column_names[1:]
    assert read_with_duckdb(output, names) == read_with_duckdb(reference, names)


@pytest.mark.parametrize("seed", range(30))
def test_parquet_copy_preserves_rows_and_types(tmp_path, seed):
    check_copy(tmp_path, seed)


@pytest.mark.slow
def test_parquet_copy_preserves_rows_and_types_for_more_seeds(tmp_path):
    for seed in range(30, 300):
        print("seed", seed)
        check_copy(tmp_path / str(seed), seed)
