"""Downloads of a job's whole output, through the links on its page."""

import gzip
import html
import io
import re
import zipfile
from compression import bz2, zstd

import pyarrow.parquet as pq
import pytest
import requests
from helpers import get_replica_counts, list_block_files, wait_until, write_job

pytestmark = pytest.mark.slow
ROWS = "def mapper(n): yield None, {'n': n, 'text': f'<b>{n}'}"
LINES = "def mapper(n): yield n, 'x'"


@pytest.fixture
def run_job(cluster, tmp_path):
    """Runs a map-only job with one record in each of 3 parts."""

    def run(code, output="out", **keys):
        job_file = write_job(tmp_path, code, input={"range": 3}, split_size=1, reducers=0, **keys)
        job = cluster.submit(job_file, output=output)
        job.wait()
        return job

    return run


@pytest.fixture
def read_page(gateway, page_session):
    """Returns the HTML of a job's page, and its download URLs by the path after the job's id."""

    def read(job, query=""):
        text = page_session.get(f"{gateway.url}/jobs/{job.id}{query}").text
        links = re.findall(rf'href="(/jobs/{job.id}/([^"?]+)\?key=[^"]+)"', text)
        return text, {name: gateway.url + html.unescape(url) for url, name in links}

    return read


@pytest.mark.parametrize(
    ("keys", "extension", "decompress"),
    [
        ({}, "txt", bytes),
        ({"compress": "gzip"}, "txt.gz", gzip.decompress),
        ({"compress": "bzip2"}, "txt.bz2", bz2.decompress),
        ({"compress": "zstd", "output": None}, "txt.zst", zstd.decompress),
    ],
)
def test_text_parts_are_in_order(run_job, read_page, keys, extension, decompress):
    job = run_job(LINES, **keys)
    _, urls = read_page(job)
    response = requests.get(urls.pop("output"))
    assert decompress(response.content) == b"0\tx\n1\tx\n2\tx\n" and not urls
    assert response.headers["Content-Disposition"].endswith(f"{job.id}.{extension}")


def test_csv_has_one_header_and_is_previewed_as_a_table(run_job, read_page):
    text, urls = read_page(run_job(ROWS, None, output_format="csv", compress="gzip"))
    content = gzip.decompress(requests.get(urls["output"]).content)
    assert content.splitlines() == [b"n,text", b"0,<b>0", b"1,<b>1", b"2,<b>2"]
    assert "<td>2</td><td>&lt;b&gt;2</td>" in text


def test_parquet_parts_form_one_table(run_job, read_page):
    text, urls = read_page(run_job(ROWS, None, output_format="parquet"))
    table = pq.read_table(io.BytesIO(requests.get(urls["output"]).content))
    assert table["n"].to_pylist() == [0, 1, 2] and "Parquet, with 3 rows" in text


def test_named_outputs_download_separately_and_as_an_archive(run_job, read_page):
    code = "def mapper(n, ctx): ctx.write('é 1' if n else 'zero', n, 'y'); yield n, 'x'"
    job = run_job(code, None)
    text, urls = read_page(job, "?output=zero")
    assert "0\ty" in text and "0\tx" not in text
    assert requests.get(urls["outputs/%C3%A9%201"]).content == b"1\ty\n2\ty\n"
    archive = zipfile.ZipFile(io.BytesIO(requests.get(urls["archive"]).content))
    assert archive.read(f"{job.id}/zero/part-m-00000") == b"0\ty\n"
    assert len(archive.namelist()) == 6
    assert requests.get(urls["output"].replace("/output?", "/archive?")).status_code == 401


def test_output_that_changed_after_the_job_is_not_offered(run_job, read_page, cluster, gateway):
    job = run_job(LINES)
    cluster.fs.write_bytes("out/README", b"not a part")
    _, urls = read_page(job)
    assert requests.get(urls["output"]).content == b"0\tx\n1\tx\n2\tx\n"
    cluster.fs.mv("out/part-m-00001", "elsewhere")
    for url in urls.values():
        response = requests.get(url)
        assert response.status_code == 400 and "no longer holds" in response.text
    text, urls = read_page(job)
    assert "no longer holds" in text and not urls
    cluster.connection.notify = (notices := []).append
    job.read()
    assert "no longer holds" in notices[0]
    cluster.fs.mv("out", "moved")
    assert "has been deleted or renamed" in read_page(job)[0]


def test_unreadable_part_fails_the_download(run_job, read_page, cluster):
    job = run_job("def mapper(n, ctx): ctx.write('other', n, 'y'); yield n, 'x'")
    _, urls = read_page(job)
    missing_count = cluster.status().store.missing
    (block,) = cluster.fs.get_block_status("out/part-m-00001")[0].blocks
    for path in list_block_files(cluster, block.block.id):
        path.write_bytes(path.read_bytes()[:-1] + b"?")
    try:
        # The master does not know yet, so the response has begun. The reads report the replicas.
        with pytest.raises(requests.RequestException):
            requests.get(urls["output"]).raise_for_status()
        wait_until(lambda: not get_replica_counts(cluster, "out/part-m-00001") - {0})
        for name in ("output", "archive"):
            response = requests.get(urls[name])
            assert response.status_code >= 400 and "part-m-00001" in response.text
    finally:
        cluster.fs.rm("out", recursive=True)  # The shared cluster must stay healthy.
        wait_until(lambda: cluster.status().store.missing <= missing_count)
