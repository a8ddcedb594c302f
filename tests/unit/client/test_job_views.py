"""The pure parts of a job's views: the shuffle matrix, part names, SequenceFiles, the timeline."""

import io
import xml.etree.ElementTree as ET
from collections import Counter

import pytest

from minimr.client.api import sequence_files
from minimr.errors import InvalidArgumentError
from minimr.job import shuffle
from minimr.job.outputs import parse_part_name
from minimr.job.timeline import Timeline
from minimr.stubs.jobs_pb2 import REDUCE, Attempt, StageStatus


def make_reduce(worker_name, state=Attempt.SUCCEEDED, **sources):
    return Attempt(
        kind=REDUCE, worker={"name": worker_name}, state=state, result={"shuffle_bytes": sources}
    )


def test_shuffle_matrix_has_only_successful_reduces_and_keeps_its_total_when_limited():
    attempts = [make_reduce("a", a=5, b=7, c=1), make_reduce("a", b=3), make_reduce("b", a=2)]
    attempts.append(make_reduce("c", Attempt.SUPERSEDED, a=100))
    matrix = shuffle.ShuffleMatrix.from_attempts(attempts)
    assert matrix.byte_counts == {("a", "a"): 5, ("b", "a"): 10, ("c", "a"): 1, ("a", "b"): 2}
    assert matrix.local_bytes == 5
    assert matrix.limit_workers(1).byte_counts == {("a", "a"): 5, ("", "a"): 11, ("a", ""): 2}


def test_sources_beyond_the_limit_are_summed():
    sources = shuffle.limit_sources(Counter({f"w{size}": size for size in range(1, 101)}))
    shuffle.check_sources(sources)
    assert (sources["w100"], sources[""], sum(sources.values())) == (100, 666, 5050)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("part-r-00000", ("", "")),
        ("part-100000.gz", ("", ".gz")),
        ("zip-r-12345/part-m-00003.zst", ("zip-r-12345", ".zst")),
        ("errors-r-00001", ("errors", "")),
        ("2023/rain-m-00001.snappy.parquet", ("2023/rain", ".snappy.parquet")),
        ("part-r-00000/data", None),
        ("_step-1/part-r-00000", None),
        (".part-r-00000.crc", None),
        ("README", None),
    ],
)
def test_part_name_gives_its_output_and_extension(name, expected):
    assert parse_part_name(name) == expected


def test_sync_markers_are_replaced_across_chunks_and_headers_must_match(monkeypatch):
    monkeypatch.setattr(sequence_files, "CHUNK_BYTES", 7)
    header = b"SEQ\x06\x8f\x82" + b"K" * 130 + b"\x01V\x01\x00\x01Z\0\0\0\x01\x01k\x01v"
    first, second = bytes(range(16)), bytes(range(16, 32))

    def merge_files(*contents):
        parts = [(f"part-{index}", io.BytesIO(data)) for index, data in enumerate(contents)]
        return b"".join(sequence_files.merge_sequence_files(parts))

    merged = merge_files(header + first + b"a", header + second, header + second + b"b" + second)
    assert merged == header + first + b"ab" + first
    with pytest.raises(InvalidArgumentError, match="part-1 has other classes"):
        merge_files(header + first, header.replace(b"V", b"W") + second)
    with pytest.raises(InvalidArgumentError, match="part-1 is not a SequenceFile"):
        merge_files(header + first, header)


def list_texts(svg):
    return [element.text for element in ET.fromstring(svg).findall(".//{*}text")]


def test_timeline_names_every_worker_and_repeats_the_names_in_a_zoomed_image():
    attempts = [Attempt(worker={"name": f"w{index}"}, ended_ms=9) for index in range(100)]
    texts = Counter(list_texts(Timeline(attempts, 0, 10, zoom=4).draw_document()))
    assert {texts[f"w{index}"] for index in range(100)} == {4}


def test_timeline_labels_more_rounds_when_zoomed():
    stages = [
        StageStatus(number=n, step=n // 200, round=n % 200 + 1, started_ms=n, ended_ms=n + 1)
        for n in range(400)
    ]
    texts, zoomed = (list_texts(Timeline([], 0, 400, z, stages).draw_plot()) for z in (1, 64))
    assert texts.count("2") == 1 and 10 < sum(map(str.isdecimal, texts)) < 30
    assert sum(map(str.isdecimal, zoomed)) == 400 + 2
