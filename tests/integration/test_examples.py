"""Compares each example's output with an independent reference implementation."""

import csv
import math
import re
import statistics
import zlib
from collections import Counter

import numpy as np
import pytest
from helpers import EXAMPLES, run_inline, run_minimr


def read_lines(name):
    return [
        (path.name, line)
        for path in sorted((EXAMPLES / name / "input").iterdir())
        for line in path.read_text().splitlines()
    ]


def read_rows(path):
    return list(csv.DictReader((EXAMPLES / path).read_text().splitlines()))


def parse_readings():
    table = read_rows("mean/input/weather.csv")
    return [(r["station"], r["date"], float(r["celsius"])) for r in table if r["celsius"]]


def read_words(name):
    return [(file, word) for file, line in read_lines(name) for word in line.split()]


def compute_word_counts(name):
    return sorted(Counter(word for _, word in read_words(name)).items())


def compute_join():
    names = {row["id"]: row["name"] for row in read_rows("map_side_join/customers.csv")}
    orders = read_rows("map_side_join/input/orders.csv")
    return [(names[o["customer"]], o["item"]) for o in orders if o["customer"] in names]


def compute_inverted_index():
    result = Counter(read_words("inverted_index"))
    return [
        (word, " ".join(f"{f}:{n}" for (f, w), n in result.items() if w == word))
        for word, _ in compute_word_counts("inverted_index")
    ]


def compute_tfidf():
    result, sizes = Counter(read_words("tfidf")), Counter(file for file, _ in read_words("tfidf"))
    spread = Counter(word for _, word in result)
    return sorted((w, f, n / sizes[f] * math.log(3 / spread[w])) for (f, w), n in result.items())


def compute_pagerank():
    links = [line.split() for _, line in read_lines("pagerank")]
    pages = sorted({page for link in links for page in link})
    matrix = np.array([[[source, target] in links for source in pages] for target in pages], float)
    matrix[:, matrix.sum(0) == 0] = 1
    system = np.eye(len(pages)) - 0.85 * matrix / matrix.sum(0)
    return list(zip(pages, np.linalg.solve(system, np.full(5, 0.15 / 5)).tolist(), strict=True))


def compute_matrix_multiply():
    matrices = {"A": np.zeros((2, 3)), "B": np.zeros((3, 2))}
    for name, row, column, value in (line.split() for _, line in read_lines("matrix_multiply")):
        matrices[name][int(row), int(column)] = value
    return [(*at, float(x)) for at, x in np.ndenumerate(matrices["A"] @ matrices["B"])]


def compute_kmeans():
    points = np.array([line.split() for _, line in read_lines("kmeans")], float)
    centres = np.array([[0, 0], [1, 0], [0, 1]], float)
    for _ in range(30):
        nearest = np.linalg.norm(points[:, None] - centres, axis=2).argmin(1)
        centres = np.array([points[nearest == n].mean(0) for n in range(3)])
    return [(n, *centre) for n, centre in enumerate(centres.tolist())]


STATIONS = ("Aster", "Brook")
EXPECTED = {
    "max_temperature": lambda: [
        (year, max(c for _, date, c in parse_readings() if date[:4] == year))
        for year in ("2023", "2024")
    ],
    "mean": lambda: [
        (s, statistics.mean(c for t, _, c in parse_readings() if t == s)) for s in STATIONS
    ],
    "secondary_sort": lambda: [
        reading
        for station in STATIONS
        for reading in sorted(
            (r for r in parse_readings() if r[0] == station), key=lambda r: -r[2]
        )[:2]
    ],
    "grep": lambda: [result for result in read_lines("grep") if re.search("r[aeiou]", result[1])],
    "map_side_join": compute_join,
    "reduce_side_join": lambda: sorted(compute_join()),
    "top_n": lambda: sorted(compute_word_counts("top_n"), key=lambda pair: -pair[1])[:3],
    "terasort": lambda: sorted((line,) for _, line in read_lines("terasort")),
    "streaming_wordcount": lambda: compute_word_counts("streaming_wordcount"),
    "wordcount_batch": lambda: compute_word_counts("wordcount_batch"),
    **{
        f.__name__.removeprefix("compute_"): f
        for f in (
            compute_inverted_index,
            compute_tfidf,
            compute_pagerank,
            compute_matrix_multiply,
            compute_kmeans,
        )
    },
}


@pytest.mark.parametrize("name", EXPECTED)
def test_example_matches_the_reference_on_a_cluster_and_inline(name, cluster):
    cluster.fs.put(EXAMPLES / name / "input")
    job = cluster.submit(EXAMPLES / name)
    job.wait()
    result = [line.split("\t") for line in job.read().decode().splitlines()]
    for cells, expected in zip(result, EXPECTED[name](), strict=True):
        arguments = tuple(type(model)(cell) for cell, model in zip(cells, expected, strict=True))
        assert arguments == pytest.approx(expected, abs=2e-4 if name == "pagerank" else 1e-12)
    assert b"".join(run_inline(EXAMPLES / name)[1].values()) == job.read()


@pytest.mark.slow
@pytest.mark.parametrize("name", EXPECTED)
def test_check_accepts_each_example(name):
    assert "the answer is the same" in run_minimr("check", EXAMPLES / name).out


def test_generate_sort_and_validate(cluster):
    directory = EXAMPLES / "terasort"
    cluster.submit(directory / "generate.yaml").wait()
    generated = cluster.job(cluster.jobs()[-1].id).read().splitlines()
    job = cluster.submit(directory, "records", "sorted")
    job.wait()
    assert job.read().splitlines() == sorted(generated) and len(generated[0]) == 99
    assert all(200_000 < part.length < 300_000 for part in cluster.fs.ls("sorted")[1:])
    valid = cluster.submit(directory / "validate.yaml", split_size="100KB")
    valid.wait()
    assert valid.read() == b"records\t10000\nchecksum\t%d\n" % sum(map(zlib.crc32, generated))
    cluster.fs.mv("sorted/part-r-00000", "sorted/part-r-00009")
    for path in ("records", "sorted"):
        invalid = cluster.submit(directory / "validate.yaml", path, max_attempts=1).wait(
            check=False
        )
        assert "comes after" in invalid.error
