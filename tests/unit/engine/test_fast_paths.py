"""Compares each fast path of the engine with its reference, on seeded inputs with edge values."""

import enum
import io
import math
import pickle
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import run_and_get_output, run_inline, write_job

from minimr.engine.batch import columns
from minimr.engine.batch.columns import BYTES, TEXT
from minimr.engine.batch.freezing import freeze_value
from minimr.engine.batch.grouping import find_group_starts, find_groups, sort_into_groups
from minimr.engine.batch.key_fields import encode_key_fields, hash_key_fields
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.batch.keys import KeyOrder
from minimr.engine.batch.text import TextEncoder, split_keys, split_lines
from minimr.engine.shuffle.hashing import hash_field_columns
from minimr.job.key_fields import KeyFields


class Level(enum.IntEnum):
    HIGH = 1


class ListSubclass(list):
    def __repr__(self):
        return f"ListSubclass({list(self)})"


INTEGERS = [0, 1, -1, 2**31, 2**63 - 1, -(2**63)]
FLOATS = [1.0, -0.0, math.nan, math.inf, 5e-324]
SCALARS = [*INTEGERS, *FLOATS, 2**63, 10**40, True, None, "", "é", "\ud800", b"\x80"]
OTHER_ITEMS = [Level.HIGH, bytearray(b"a"), ListSubclass([1]), {"a": [1]}, (1, [2]), []]


def generate_texts(rng, pieces, max_length=6):
    return ["".join(rng.choices(pieces, k=rng.randint(0, max_length))) for _ in range(30)]


def to_sliced_column(texts):
    return pa.array(["before", *texts, "after"], TEXT)[1:-1]


def test_values_keep_their_types_and_ignore_later_mutation():
    rng = random.Random(1)
    for _ in range(100):
        pool = rng.choice([INTEGERS, FLOATS, [1, True], [1, 2**63], SCALARS, SCALARS + OTHER_ITEMS])
        lists = [rng.choices(pool + [np.float64(1)] * (n == 2), k=n) for n in (0, 2, 3, 32, 33)]
        candidates = rng.choice([pool, lists, pool + lists, [(1, item) for item in lists]])
        values = rng.choices(candidates, k=12)
        expected = repr(values)
        column = columns.to_column(list(map(freeze_value, values)))
        for item in lists:
            item.append("mutated")
        assert repr(columns.to_list(column)) == expected
        batch = KeyValueBatch.deserialize(KeyValueBatch(column, column).serialize())
        assert repr(columns.to_list(batch.values)) == expected


def test_stored_pickle_of_a_list_is_readable():
    fields = [
        pa.nulls(1, pa.int64()),
        pa.nulls(1, pa.float64()),
        pa.array([pickle.dumps([1])], BYTES),
    ]
    column = pa.StructArray.from_arrays(fields, fields=list(columns.VARIANT))
    assert columns.to_list(column) == [[1]]


@pytest.mark.parametrize("separator", ["\t", "é", "aa"])
def test_lines_and_keys_are_split_as_str_split_does(separator):
    rng = random.Random(2)
    for field_count in (1, 2, 3):
        for lines in (
            generate_texts(rng, ["a", "è", "\0", separator]),
            [f"{text}{separator}{text}" for text in generate_texts(rng, "bc", 2)],
            [f"b{separator}c{separator}", "d"],  # As many separators as lines.
            [""],
        ):
            column = split_lines("".join(f"{line}\n" for line in lines).encode())
            assert column.to_pylist() == lines
            keys, values = split_keys(to_sliced_column(lines), separator, field_count)
            parts = [line.split(separator, field_count) for line in lines]
            assert keys.to_pylist() == [separator.join(part[:field_count]) for part in parts]
            assert values.to_pylist() == ["".join(part[field_count:]) for part in parts]


def test_text_lines_omit_none():
    def encode_pairs(keys, values):
        batch = KeyValueBatch(columns.to_column(keys), columns.to_column(values))
        return bytes(TextEncoder("\t").encode_batch(batch))

    assert encode_pairs(["a", None, None, ""], [None, 1, None, 2]) == b"a\n1\n\t2\n"
    assert encode_pairs(["", "a"], [None, None]) == b"\na\n"
    assert encode_pairs([None], [None]) == b""


def generate_key_spec(rng):
    def generate_position(minimum):
        return f"{rng.randint(minimum, 3)}{rng.choice(['', '', f'.{rng.randint(minimum, 4)}'])}"

    last = rng.choice(["", f",{generate_position(0)}", f",{generate_position(1)}"])
    return f"-k{generate_position(1)}{last}{rng.choice(['', 'n', 'r', 'nr'])}"


@pytest.mark.parametrize("case_count", [40, pytest.param(1500, marks=pytest.mark.slow)])
def test_key_fields_of_a_column_match_those_of_each_key(case_count):
    rng = random.Random(3)
    for _ in range(case_count):
        specs = [generate_key_spec(rng) for _ in range(rng.randint(0, 3))]
        fields = KeyFields(" ".join(specs), separator := rng.choice([",", "é", "00"]))
        keys = rng.choice(
            [
                generate_texts(rng, [*"01-.aè\0", "9" * 19, separator, separator]),
                [separator.join(f"{rng.randrange(12):02}" for _ in range(3)) for _ in range(30)],
            ]
        )
        order, column = KeyOrder(fields), to_sliced_column(keys)
        expected = [encode_key_fields(fields, key) for key in keys]
        rows = order.sort_indexes(column)
        assert rows.tolist() == sorted(range(len(keys)), key=expected.__getitem__), fields
        group_starts = find_group_starts(order.get_comparable_keys(column.take(rows)))
        assert len(group_starts) == len(set(expected))
        is_less = order.compare_less(column[:15], column[15:]).tolist()
        assert is_less == [expected[n] < expected[n + 15] for n in range(15)]
        if specs:
            hashes = hash_field_columns(fields, column).tolist()
            assert hashes == [hash_key_fields(fields, key) for key in keys]


@pytest.mark.parametrize(
    "keys",
    [
        range(3),
        range(10**9),
        ["a", "b", "long " * 9],
        [1, 1.0, True, 2**64, 0.5],
        [(1, "a"), (1, "b")],
    ],
    ids=["repeated", "distinct", "text", "mixed", "tuples"],
)
def test_rows_are_sorted_into_groups_as_a_dict_groups_them(keys):
    keys = random.Random(4).choices(keys, k=200)
    expected = {}
    for row, key in enumerate(keys):
        expected.setdefault(key, []).append(row)
    rows, groups, distinct_keys = sort_into_groups(KeyOrder().to_column(keys))
    assert groups.tolist() == sorted(groups.tolist())
    actual = {
        repr(key): rows[groups == index].tolist()
        for index, key in enumerate(columns.to_list(distinct_keys))
    }
    assert actual == {repr(key): group_rows for key, group_rows in expected.items()}


@pytest.mark.parametrize("minimum", [0, -50, -(2**63), 2**63 - 100])
def test_integers_in_a_narrow_range_are_grouped(minimum):
    keys = random.Random(6).choices(range(minimum, minimum + 100), k=60)
    for items in (keys, [*keys, -(2**63), 2**63 - 1], keys[:1]):
        groups, distinct_keys = find_groups(pa.array(items))
        assert distinct_keys.take(groups).to_pylist() == items
        assert len(distinct_keys) == len(set(items))


@pytest.mark.parametrize("alphabet", ["a", "0189", "azAZ", "\0\1", "\0\x7f", "a\0é"])
@pytest.mark.parametrize("order", ["asc", "desc"])
def test_short_text_sorts_stably_for_any_alphabet(alphabet, order):
    rng = random.Random(7)
    fixed_length = ["".join(rng.choices(alphabet, k=7)) for _ in range(30)]
    for keys in (generate_texts(rng, alphabet, 7), fixed_length, sorted(fixed_length)):
        expected = sorted(range(len(keys)), key=keys.__getitem__, reverse=order == "desc")
        assert KeyOrder(order).sort_indexes(to_sliced_column(keys)).tolist() == expected


def test_text_sorts_when_only_the_sampled_rows_share_a_prefix():
    keys = [f"{'prefix' * (n % 2 == 0)}{n * 7919 % 10_000}" for n in range(10_000)]
    rows = KeyOrder().sort_indexes(pa.array(keys, TEXT))
    assert [keys[row] for row in rows] == sorted(keys)


@pytest.mark.parametrize("parameters", ["key, values, ctx", "key, ctx, values", "ctx, key, values"])
def test_ctx_is_passed_at_any_index(tmp_path, parameters):
    code = f"def reducer({parameters}): return [(key, (len(list(values)), ctx.params['p']))]"
    output = run_and_get_output(tmp_path, code, "a\nb\na\n", params={"p": "x"})
    assert output == "a\t2\tx\nb\t1\tx\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        *({"output_format": name} for name in ("text", "csv", "jsonl", "parquet")),
        {"output_format": "parquet", "schema": {"k": "string", "n": "int32"}},
    ],
)
@pytest.mark.parametrize("reducers", [0, 1])
def test_csv_rows_without_a_mapper_match_those_of_an_identity_mapper(tmp_path, options, reducers):
    rng = random.Random(5)
    cells = ["", "é", '"a,b"', "007"]
    text = "k,n\n" + "".join(f"{rng.choice(cells)},{n}\n" for n in range(1500))
    results = []
    for code in ("", "def mapper(row): yield None, row"):
        job = write_job(tmp_path, code, text, format="csv", reducers=reducers, **options)
        status, parts = run_inline(job)
        assert status.error is None
        (data,) = parts.values()
        is_parquet = options["output_format"] == "parquet"
        results.append(pq.read_table(io.BytesIO(data)) if is_parquet else data)
    assert results[0] == results[1]
