"""Compares a word count whose mapper is a closure with the same function in a file."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from minimr.client import Cluster

SOURCE = """
STOP_WORDS = {"w0", "w1"}

def mapper(line):
    for word in line.split():
        if word not in STOP_WORDS:
            yield word, 1
"""


def make_mapper(stop_words):
    def mapper(line):
        for word in line.split():
            if word not in stop_words:
                yield word, 1

    return mapper


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    rng, words = random.Random(0), [f"w{index}" for index in range(10_000)]
    text = "".join(" ".join(rng.choices(words, k=10)) + "\n" for _ in range(options.lines))
    with tempfile.TemporaryDirectory() as directory, Cluster.embedded(2, slots=1) as cluster:
        (file := Path(directory, "job.py")).write_text(SOURCE)
        cluster.fs.write_bytes("input", text.encode())
        mappers = {"file": f"{file}:mapper", "closure": make_mapper({"w0", "w1"})}
        durations, results = {name: [] for name in mappers}, set()
        for _ in range(options.runs):
            for name, mapper in mappers.items():
                start_time = time.perf_counter()
                job = cluster.submit({"mapper": mapper, "reducer": "sum"}, "input")
                job.wait()
                durations[name].append(time.perf_counter() - start_time)
                results.add(job.read())
    assert len(results) == 1, "The results differ."
    for name, seconds in durations.items():
        print(f"{name:8} {statistics.median(seconds):.2f} s (median of {options.runs})")


if __name__ == "__main__":
    main()
