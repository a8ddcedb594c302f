"""The file commands of five Hadoop lab sheets, as students type them, with `minimr` in front."""

import pytest
from helpers import EXAMPLES

from minimr.client import Cluster


@pytest.fixture
def run_line(command):
    def run(line):
        arguments = line.split()
        if arguments[0] == "submit":
            arguments[1] = EXAMPLES / arguments[1] / "job.yaml"
        return command(*arguments).out

    return run


def parse_listed_paths(listing):
    return [line.split()[-1] for line in listing.splitlines() if not line.startswith("Found")]


@pytest.fixture
def mca54(shared_cluster):
    shared_cluster.fs.mkdir("/mca54")
    shared_cluster.fs.set_attributes("/mca54", mode=0o777)
    yield
    with Cluster.connect(shared_cluster.launcher.cluster_file, "admin") as admin:
        admin.fs.rm("/mca54", recursive=True)


@pytest.mark.slow
def test_sub_patents_sheet(run_line, tmp_path, mca54):
    (tmp_path / "patent").write_text("10 7\n2 7\n10 8\n")
    run_line("hdfs dfs -copyFromLocal patent /mca54")
    assert parse_listed_paths(run_line("hdfs dfs -ls /mca54")) == ["/mca54/patent"]
    run_line("submit subpatents_per_patent /mca54/patent /mca54/output/sub")
    run_line("submit patents_per_subpatent /mca54/patent /mca54/output/main")
    assert run_line("hdfs dfs -cat /mca54/output/sub/part-r-00000") == "2\t1\n10\t2\n"
    assert run_line("hdfs dfs -cat /mca54/output/main/part-r-00000") == "7\t2\n8\t1\n"


def test_patent_count_sheet(run_line, tmp_path):
    (tmp_path / "dataset.txt").write_text("a 1,2,3\nb 4\na 5\n")
    run_line("hadoop fs -mkdir /rkpd")
    run_line("hadoop fs -put dataset.txt /rkpd")
    assert parse_listed_paths(run_line("hadoop fs -lsr /rkpd")) == ["/rkpd/dataset.txt"]
    run_line("submit patent_count /rkpd/dataset.txt /rkpd/out")
    assert run_line("hadoop fs -cat /rkpd/out/part-r-00000") == "a\t4\nb\t1\n"


def test_pipes_sheet(run_line, tmp_path, mca54):
    (tmp_path / "input-data-pipes.txt").write_text("b||2\na||1||x\n")
    run_line("hdfs dfs -copyFromLocal input-data-pipes.txt /mca54")
    assert "Found 1 items" in run_line("hdfs dfs -ls /mca54")
    run_line("submit pipes_to_csv /mca54/input-data-pipes.txt /mca54/output/GroupLine")
    assert run_line("hdfs dfs -cat /mca54/output/GroupLine/part-m-00000") == "b,2\na,1,x\n"


def test_poem_sheet(run_line, tmp_path):
    (tmp_path / "poem.txt").write_text("so it goes\n\nso\n")
    run_line("hadoop fs -put poem.txt")
    run_line("submit wordcount_spaces poem.txt wordcountout")
    listed = parse_listed_paths(run_line("hadoop fs -ls wordcountout"))
    assert listed == ["wordcountout/_SUCCESS", "wordcountout/part-r-00000"]
    assert run_line(r"hadoop fs -cat wordcountout\part-r-00000") == "\t1\ngoes\t1\nit\t1\nso\t2\n"


def test_word_count_sheet(run_line, tmp_path):
    (tmp_path / "file01").write_text("to be or\n")
    (tmp_path / "file02").write_text("not to be\n")
    for directory in ("/user/lco", "/user/lco/wordcount/", "/user/lco/wordcount/input"):
        run_line(f"hadoop fs -mkdir {directory}")
    for name in ("file01", "file02"):
        run_line(f"hadoop fs -copyFromLocal {name} /user/lco/wordcount/input/{name}")
    assert "Found 2 items" in run_line("hadoop fs -ls /user/lco/wordcount/input")
    assert run_line("hadoop fs -cat /user/lco/wordcount/input/file01") == "to be or\n"
    run_line("submit wordcount /user/lco/wordcount/input /user/lco/wordcount/output")
    counts = run_line("hadoop fs -cat /user/lco/wordcount/output/part-r-00000")
    assert counts == "be\t2\nnot\t1\nor\t1\nto\t2\n"
