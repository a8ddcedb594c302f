"""The merged result and the shuffle matrix of a Java job."""

import random
from pathlib import Path

import pytest
from helpers import run_minimr
from java_helpers import JAVA_MARKS, build_jar

from minimr.job.counters import SHUFFLE_BYTES

pytestmark = JAVA_MARKS


@pytest.mark.minimr(workers=1, slots=1, replication=1)
def test_hadoop_reads_merged_sequence_files(minimr_cluster, tmp_path):
    cluster, generator = minimr_cluster, random.Random(1)
    env = {"MINIMR_CLUSTER": str(cluster.launcher.cluster_file)}
    # Hadoop writes and checks a sync marker every 100 KiB.
    lines = [generator.randbytes(500).hex() for _ in range(1000)]
    cluster.fs.write_bytes("input", "\n".join(lines).encode())
    jar = build_jar(tmp_path, Path(__file__).with_name("sources") / "SequenceOutputJob.java")
    run_minimr("hadoop", "jar", jar, "SequenceOutputJob", env=env)
    for job in (cluster.job(status.id) for status in cluster.jobs()):
        result = job.get_result()
        assert result.build_file_name() == f"{job.id}.seq"
        assert len(result.outputs[""].part_names) == 2
        assert b"".join(result.iterate_output()) == job.read()
        cluster.fs.write_bytes(f"merged/{job.id}", job.read())
        group, name = SHUFFLE_BYTES
        expected = {("worker-1", "worker-1"): job.status().counters[group][name]}
        assert dict(job.sum_shuffle().byte_counts) == pytest.approx(expected, rel=0.001)
    records = run_minimr("fs", "-text", "merged/*", env=env).out.splitlines()
    assert sorted(record.split("\t")[1] for record in records) == sorted(lines * 2)
