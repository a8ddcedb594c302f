"""Times `Job.to_arrow`: `uv run benchmarks/to_arrow.py [PAIR_COUNT]`.

The baseline is reading the same table from a local Parquet file, plus the transfer of the files
that `to_arrow` reads. The target is a ratio of at most 2.
"""

import json
import sys
import tempfile
import timeit
from pathlib import Path

import pyarrow.parquet as pq

from minimr.client import Cluster
from minimr.job.outputs import PAIRS_DIRECTORY, is_part_of

CODE = """
def emit_numbers(n):
    yield n * 2654435761 % 2**32, n / 7
def emit_tuples(n):
    yield (f"user{n * 2654435761 % 2**32}", n % 24), (n, n / 7)
"""
CASES = {
    "numbers": {"mapper": "pairs.py:emit_numbers"},
    "tuples with text": {"mapper": "pairs.py:emit_tuples"},
    "Parquet output": {"mapper": "pairs.py:emit_tuples", "output_format": "parquet"},
}


def measure_seconds(function):
    return min(timeit.repeat(function, number=1, repeat=3))


def measure_case(job, pair_count, local_file):
    table = job.to_arrow()
    assert len(table) == pair_count
    pq.write_table(table, local_file)
    del table
    directory = "" if job.get_spec().output_format == "parquet" else PAIRS_DIRECTORY

    def transfer_files():
        for path, open_file in job.list_files().items():
            if is_part_of(path, directory):
                with open_file() as file:
                    while file.read(1 << 20):
                        pass

    return map(measure_seconds, (job.to_arrow, lambda: pq.read_table(local_file), transfer_files))


def main():
    pair_count = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    print(f"{pair_count:,} pairs\n{'':18}  to_arrow  local Parquet  transfer  ratio")
    with tempfile.TemporaryDirectory() as name, Cluster.embedded(workers=2) as cluster:
        directory = Path(name)
        (directory / "pairs.py").write_text(CODE)
        for case, keys in CASES.items():
            job_keys = {"input": {"range": pair_count}, "reducers": 0, **keys}
            (directory / "job.yaml").write_text(json.dumps(job_keys))
            job = cluster.submit(directory / "job.yaml")
            total, local, transfer = measure_case(job, pair_count, directory / "local.parquet")
            ratio = total / (local + transfer)
            print(f"{case:18}{total:8.2f} s{local:13.2f} s{transfer:8.2f} s{ratio:7.2f}")
            job.release()


if __name__ == "__main__":
    main()
