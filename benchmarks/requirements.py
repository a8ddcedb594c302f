"""Times one-line jobs with the same `requirements`, from the start of `submit` to their end."""

import argparse
import os
import tempfile
import time

from minimr.client import Cluster


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requirement", default="ujson")
    parser.add_argument("--module", default="ujson", help="The module that the mapper imports.")
    options = parser.parse_args()
    module_name = options.module

    def mapper(line):
        yield line, __import__(module_name).__file__

    keys = {"mapper": mapper, "reducers": 0, "requirements": [options.requirement]}
    with tempfile.TemporaryDirectory() as directory, Cluster.embedded(1) as cluster:
        os.environ["XDG_CACHE_HOME"] = directory  # On Linux, the first job has empty caches.
        cluster.fs.write_bytes("input", b"a\n")
        for name in ("first", "second", "third"):
            start_time = time.perf_counter()
            job = cluster.submit(keys, "input")
            submit_seconds = time.perf_counter() - start_time
            job.wait()
            total_seconds = time.perf_counter() - start_time
            assert b".minimr-environments" in job.read()
            print(
                f"{name:6} job: submitted in {submit_seconds:.2f} s, done in {total_seconds:.2f} s"
            )


if __name__ == "__main__":
    main()
