"""The commands of five Hadoop lab sheets, in a shell with only hadoop-home added to PATH."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import run_minimr
from java_helpers import JAVA_MARKS

from minimr.java.toolchain import find_toolchain
from minimr.util import platform_support

pytestmark = [*JAVA_MARKS, pytest.mark.skipif(sys.platform == "win32", reason="needs sh")]

SOURCES = Path(__file__).with_name("lab_sheets")


@pytest.fixture(scope="module")
def run_script(tmp_path_factory):
    """Return a function that runs a shell script against a new three-worker cluster."""
    directory = tmp_path_factory.mktemp("lab")
    home = directory / "hadoop"
    paths = [home / "bin", home / "sbin", find_toolchain().javac.parent, os.defpath]
    environment = os.environ | {"PATH": os.pathsep.join(map(str, paths)), "HADOOP_HOME": str(home)}

    def run(script, cwd):
        result = subprocess.run(
            ["sh", "-ec", script], cwd=cwd, env=environment, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    with platform_support.reserve_port() as port:
        (directory / "cluster.yaml").write_text(
            f"master: 127.0.0.1:{port}\ndata_dir: data\nworkers: 3\n"
            "min_free_space: 1MiB\nweb_port: 0\n"
        )
        run_minimr("hadoop-home", home, cwd=directory)
        try:
            output = run("hdfs namenode -format; start-dfs.sh; start-yarn.sh", home)
            assert "with 3 workers" in output
            yield run
        finally:
            assert "Stopped " in run("stop-yarn.sh; stop-dfs.sh", home)


def copy_sources(directory, *class_names):
    directory.mkdir(exist_ok=True)
    for name in class_names:
        shutil.copy(SOURCES / f"{name}.java", directory)


def test_word_count_sheet(run_script, tmp_path):
    copy_sources(tmp_path, "TokenCount")
    (tmp_path / "file01").write_text("to be or\n")
    (tmp_path / "file02").write_text("not to be\n")
    script = """
        hadoop fs -mkdir /user/lco
        hadoop fs -mkdir /user/lco/wordcount/
        hadoop fs -mkdir /user/lco/wordcount/input
        export HADOOP_CLASSPATH=${JAVA_HOME}/lib/tools.jar
        hadoop com.sun.tools.javac.Main TokenCount.java
        jar cf wc.jar TokenCount*.class
        hadoop fs -copyFromLocal file01 /user/lco/wordcount/input/file01
        hadoop fs -copyFromLocal file02 /user/lco/wordcount/input/file02
        hadoop fs -ls /user/lco/wordcount/input
        hadoop fs -cat /user/lco/wordcount/input/file01
        hadoop jar wc.jar TokenCount /user/lco/wordcount/input /user/lco/wordcount/output
        hadoop fs -cat /user/lco/wordcount/output/part-r-00000
    """
    output = run_script(script, tmp_path)
    assert output.startswith("Found 2 items\n")
    assert output.endswith("file02\nto be or\nbe\t2\nnot\t1\nor\t1\nto\t2\n")


def test_sub_patents_sheet(run_script, tmp_path):
    copy_sources(tmp_path / "src", "ColumnCount")
    (tmp_path / "patent").write_text("10 7\n2 7\n10 8\n")
    script = """
        hdfs dfs -mkdir -p /mca54
        hdfs dfs -copyFromLocal "$PWD/patent" /mca54
        hdfs dfs -ls /mca54
        mkdir lib
        for module in hdfs common mapreduce; do cp $HADOOP_HOME/share/hadoop/$module/*.jar lib; done
        javac --release 8 -cp "lib/*" -d output "src/ColumnCount.java"
        jar -cvf src/ColumnCount.jar -C output/ .
        hadoop jar "$PWD/src/ColumnCount.jar" ColumnCount /mca54/patent /mca54/output/sub 0
        hadoop jar "$PWD/src/ColumnCount.jar" ColumnCount /mca54/patent /mca54/output/main 1
        hdfs dfs -cat /mca54/output/sub/part-r-00000 /mca54/output/main/part-r-00000
    """
    output = run_script(script, tmp_path)
    assert " /mca54/patent\n" in output and output.endswith("\n2\t1\n10\t2\n7\t2\n8\t1\n")


def test_patent_count_sheet(run_script, tmp_path):
    copy_sources(tmp_path, "ListLength")
    (tmp_path / "dataset.txt").write_text("a 1,2,3\nb 4\na 5\n")
    script = """
        export CLASSPATH="`hadoop classpath`"
        javac -d . ListLength.java
        jar -cvf count.jar -C "$PWD" .
        hadoop fs -mkdir /rkpd
        hadoop fs -put dataset.txt /rkpd
        hadoop fs -lsr /rkpd
        hadoop jar count.jar ListLength /rkpd/dataset.txt /rkpd/out
        hadoop fs -lsr /rkpd
        hadoop fs -cat /rkpd/out/part-r-00000
    """
    assert run_script(script, tmp_path).endswith(" /rkpd/out/part-r-00000\na\t4\nb\t1\n")


def test_pipes_sheet(run_script, tmp_path):
    copy_sources(tmp_path / "src", "PipesToCommas")
    (tmp_path / "input-data-pipes.txt").write_text("b||2\na||1||x\n")
    script = """
        hdfs dfs -mkdir -p /mca54
        hdfs dfs -copyFromLocal "$PWD/input-data-pipes.txt" /mca54
        hdfs dfs -ls /mca54
        mkdir lib
        cp $HADOOP_HOME/share/hadoop/common/hadoop-common-*.jar lib
        cp $HADOOP_HOME/share/hadoop/mapreduce/hadoop-mapreduce-client-core-*.jar lib
        javac --release 8 -cp "lib/*" -d output "src/PipesToCommas.java"
        jar -cvf src/pipes.jar -C output/ .
        hadoop jar "$PWD/src/pipes.jar" PipesToCommas /mca54/input-data-pipes.txt /mca54/output/csv
        hdfs dfs -cat /mca54/output/csv/part-m-00000
    """
    assert run_script(script, tmp_path).endswith("\nb,2\na,1,x\n")


def test_poem_sheet(run_script, tmp_path):
    copy_sources(tmp_path, "PoemDriver", "PoemMapper")
    (tmp_path / "poem.txt").write_text("so it goes\n\nso\n")
    script = r"""
        H_CLASSPATH=$(hadoop classpath)
        javac *.java -cp $H_CLASSPATH
        jar -cvf wordcount.jar *.class
        hadoop fs -put poem.txt
        hadoop jar wordcount.jar PoemDriver poem.txt wordcountout
        hadoop fs -ls wordcountout
        hadoop fs -cat 'wordcountout\part-r-00000'
    """
    output = run_script(script, tmp_path)
    assert " wordcountout/_SUCCESS\n" in output
    assert output.endswith(" wordcountout/part-r-00000\n\t1\ngoes\t1\nit\t1\nso\t2\n")


@pytest.mark.parametrize("jar", ["hadoop-mapreduce-examples.jar", "hadoop-streaming-lab.jar"])
def test_yarn_runs_the_classes_in_a_jar_named_like_a_bundled_jar(run_script, tmp_path, jar):
    (tmp_path / "Echo.java").write_text(
        "public class Echo { public static void main(String[] a) { System.out.println(a[0]); } }"
    )
    script = f"javac Echo.java; jar cfe {jar} Echo Echo.class; yarn jar {jar} wordcount"
    assert run_script(script, tmp_path) == "wordcount\n"
