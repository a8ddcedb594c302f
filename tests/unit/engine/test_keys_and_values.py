"""Type preservation of keys and values, and the sort order and partitioning of keys."""

import json
import math
import random

import pytest
from helpers import CONFORMANCE, run_and_get_error, run_and_get_output
from hypothesis import given
from hypothesis import strategies as st

from minimr.engine.batch import columns
from minimr.engine.batch.grouping import find_groups
from minimr.engine.batch.key_encoding import encode_sort_key
from minimr.engine.batch.keys import KeyOrder
from minimr.engine.shuffle.hashing import hash_column, hash_key, hash_partitions

HADOOP = list(map(json.loads, (CONFORMANCE / "keys.jsonl").read_text("utf-8").splitlines()))


@pytest.mark.parametrize(
    "case", [c for c in HADOOP if c["case"] == "hash"], ids=lambda c: ascii(c["key"])
)
def test_keys_hash_as_in_hadoop(case):
    assert hash_key(case["key"]) == case["hash"] % 2**32
    assert hash_partitions(KeyOrder().to_column([case["key"]]), 7)[0] == case["partition_of_7"]


numbers = st.integers() | st.floats(allow_nan=False) | st.booleans()
key_lists = st.sampled_from(
    [
        st.text(),
        st.binary(),
        st.integers(-9, 9),
        st.floats(allow_nan=False),
        numbers,
        st.tuples(st.text(max_size=2), numbers),
        st.lists(st.integers(0, 2), max_size=3).map(tuple),
    ]
).flatmap(lambda keys: st.lists(keys, min_size=1, max_size=30))


@given(key_lists, st.sampled_from(["asc", "desc"]))
def test_key_column_sort_is_stable_and_matches_python(keys, order):
    rows = KeyOrder(order).sort_indexes(KeyOrder(order).to_column(keys)).tolist()
    assert rows == sorted(range(len(keys)), key=keys.__getitem__, reverse=order == "desc")
    assert rows == sorted(range(len(keys)), key=lambda row: encode_sort_key(keys[row], order))


@given(key_lists)
def test_column_hash_matches_single_key_hash(keys):
    assert hash_column(KeyOrder().to_column(keys)).tolist() == list(map(hash_key, keys))


@pytest.mark.parametrize(
    "values",
    [
        [1, 2.5],
        [1.5, True],
        ["a", b"b"],
        [(1, 2), [1, 2]],
        [{"a": 1}, {"b": 2}],
        [2**70, 1],
        [None, 1],
        [(1, None), (2.0, "x")],
        [(), ()],
        ["\ud800"],
        [-0.0, math.inf],
    ],
    ids=ascii,
)
def test_column_round_trip_preserves_value_types(values):
    assert repr(columns.to_list(columns.to_column(values))) == repr(values)
    concatenated = columns.concat_columns([columns.to_column([value]) for value in values])
    assert repr(columns.to_list(concatenated)) == repr(values)


EVAL = "def mapper(line): yield eval(line)\n"
LIST = EVAL + "def reducer(key, values): yield repr(key), list(values)\n"


@pytest.mark.parametrize("split_size", [1, 1000])
@pytest.mark.parametrize(
    ("code", "options", "pairs", "expected"),
    [
        (EVAL, {}, "10,0|2,0|-1,0", "-1\t0|2\t0|10\t0"),
        (EVAL, {}, "'10',0|'2',0|'-1',0", "-1\t0|10\t0|2\t0"),
        (EVAL, {}, "2.0,2.0|None,'v'|3,None", "v|2.0\t2.0|3"),
        (LIST, {}, "'a',1|None,2", "None\t[2]|'a'\t[1]"),
        (LIST, {}, "float('nan'),1|1.0,2|float('nan'),3", "1.0\t[2]|nan\t[1, 3]"),
        (LIST, {}, "0.0,1|-0.0,2", "0.0\t[1, 2]"),
        (LIST, {"reducers": 7}, "1,'a'|1.0,'b'|True,'c'", "1\t['a', 'b', 'c']"),
        (LIST, {"reducers": 3}, "('a',None),1|('a',None),2.5", "('a', None)\t[1, 2.5]"),
        (EVAL, {"reducer": "sum"}, "0,2**62|0,2**62|1,2**70|1,1", f"0\t{2**63}|1\t{2**70 + 1}"),
        (EVAL, {"reducer": "sum"}, "0,1|1,2.5|0,1", "0\t2|1\t2.5"),
        (EVAL, {"reducer": "count"}, "0,None|0,'x'", "0\t2"),
        (EVAL, {"reducer": "mean"}, "0,1|0,2|0,6", "0\t3.0"),
        (EVAL, {"reducer": "min"}, "0,'b'|0,'a'|1,'z'", "0\ta|1\tz"),
        (EVAL, {"reducer": "max"}, "0,1|0,2.5|1,-3", "0\t2.5|1\t-3"),
        (EVAL, {"order": "desc"}, "1,'a'|2,'b'|1,'c'", "2\tb|1\ta|1\tc"),
        (
            LIST,
            {"group_by": 1, "order": ["asc", "desc"], "reducers": 2},
            "(0,1),'a'|(0,5),'b'|(2,1),'c'",
            "0\t['b', 'a']|2\t['c']",
        ),
    ],
)
def test_pairs_are_sorted_grouped_and_reduced_at_any_split_size(
    tmp_path, code, options, pairs, expected, split_size
):
    text = run_and_get_output(
        tmp_path, code, pairs.replace("|", "\n"), split_size=split_size, **options
    )
    assert text == expected.replace("|", "\n") + "\n"


@pytest.mark.parametrize("inputs", ["1,0\n'1',0", {"a": "1,0", "b": "'1',0"}])
def test_mixed_text_and_number_keys_are_rejected(tmp_path, inputs):
    error = run_and_get_error(tmp_path, EVAL, inputs)
    assert "the int 1" in error and "the str '1'" in error


def test_yielded_list_is_unaffected_by_later_mutation(tmp_path):
    code = """
    def mapper(line):
        seen = []
        for word in line.split():
            seen.append(word)
            yield word, seen
    """
    for reducers in (0, 1):
        assert (
            run_and_get_output(tmp_path, code, "a b", reducers=reducers)
            == "a\t['a']\nb\t['a', 'b']\n"
        )


def test_numpy_scalars_are_converted_to_python_scalars(tmp_path):
    code = "import numpy as np\ndef mapper(line): yield np.int32(line), np.float64(0.5)"
    assert run_and_get_output(tmp_path, code, "10\n2\n10", reducer="sum") == "2\t0.5\n10\t1.0\n"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("def mapper(line): yield 1, 2, 3", "Put several values in a tuple"),
        ("def mapper(line): yield 'ab'", "Expected a (key, value) pair"),
        ("def mapper(line): return line, 1", "Write `yield key, value`"),
        ("def mapper(line): yield [1], 1", "A key cannot be a list"),
        ("def mapper(key, value): yield key, value", "called with (line)"),
        ("def mapper(line): yield 1, lambda: 0", "cannot be sent to a reducer"),
        ("def reducer(k, vs): yield len(list(vs)), list(vs)", "list(values)"),
        ("def reducer(k, vs): yield k, len(vs)", "list(values)"),
        ("def combiner(k, vs): yield k + '!', 1", "The combiner changed the key"),
    ],
)
def test_invalid_job_function_error_states_cause_or_remedy(tmp_path, code, expected):
    assert expected in run_and_get_error(tmp_path, code, "a\n")


def test_mapper_class_is_instantiated_once_and_yields_from_close(tmp_path):
    code = """
    class Longest:
        def __init__(self, ctx):
            self.best = ctx.params["start"]
        def __call__(self, line):
            self.best = max(self.best, line, key=len)
        def close(self, ctx):
            yield ctx.input_file, self.best
    """
    text = run_and_get_output(
        tmp_path, code, "a\nccc\nbb", mapper="job.py:Longest", params={"start": ""}
    )
    assert text == "a.txt\tccc\n"


@pytest.mark.parametrize("distinct", [50, 20_000])
def test_large_column_sort_matches_python(distinct):
    rng = random.Random(distinct)
    texts = [
        "p" * rng.choice([3, 30]) + "".join(rng.choices("\0aé", k=rng.randrange(30)))
        for _ in range(distinct)
    ]
    numbers = [rng.randrange(-(2**63), 2**63) for _ in range(distinct)]
    rows = [(rng.choice(texts), rng.choice(numbers), rng.random()) for _ in range(9000)]
    for keys in (
        rows,
        [row[0] for row in rows],
        [row[::-1] for row in rows],
        [r[1:2] * 3 for r in rows],
    ):
        column = KeyOrder().to_column([keys[0], *keys])[1:]
        assert KeyOrder().sort_indexes(column).tolist() == sorted(range(9000), key=keys.__getitem__)
        groups, first_keys = find_groups(column)
        assert columns.to_list(first_keys.take(groups)) == keys and len(first_keys) == len(
            set(keys)
        )
