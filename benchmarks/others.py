"""The systems that minimr is compared with.

A runner is a function of `(source, target)`: an input file and an output directory to create.
"""

import functools
import importlib.util
import itertools
import operator
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

from data import DIRECTORY

BENCHMARKS = Path(__file__).resolve().parent
EXAMPLES = BENCHMARKS.parent / "examples"
SCRIPTS = [EXAMPLES / "streaming_wordcount" / name for name in ("mapper.py", "reducer.py")]
JOB_FUNCTIONS = runpy.run_path(str(BENCHMARKS / "jobs" / "work.py"))


def run_command(*arguments, **options):
    """Run a command with its output captured, and assert that it exits with status 0."""
    environment = {name: v for name, v in os.environ.items() if name != "PYTHONUNBUFFERED"}
    result = subprocess.run(
        list(map(str, arguments)), capture_output=True, env=environment, **options
    )
    assert result.returncode == 0, result.stderr.decode()[-3000:]


@functools.cache
def build_java_command():
    """Compile Lab.java against the Hadoop jars in PySpark, and return the `java` command."""
    jar_directory = Path(importlib.util.find_spec("pyspark").origin).parent / "jars"
    jar_patterns = ("hadoop-client-*", "slf4j-api*", "log4j*", "jcl-over*", "snappy-java*")
    jar_paths = [jar for pattern in jar_patterns for jar in jar_directory.glob(pattern)]
    classpath = os.pathsep.join(map(str, [*jar_paths, DIRECTORY]))
    run_command(
        "javac", "-proc:none", "-cp", classpath, "-d", DIRECTORY, BENCHMARKS / "peers" / "Lab.java"
    )
    (DIRECTORY / "core-site.xml").write_text("<configuration/>")
    return "java", "-Xmx4g", "-XX:+UseParallelGC", "-cp", classpath


def make_hadoop_runner(program):
    return lambda source, target: run_command(*build_java_command(), "Lab", program, source, target)


@functools.cache
def get_spark_context():
    """Return a local SparkContext that has run a warm-up job."""
    os.environ["PYSPARK_PYTHON"] = sys.executable
    from pyspark import SparkConf, SparkContext

    settings = SparkConf().setMaster(f"local[{os.cpu_count()}]").set("spark.driver.memory", "6g")
    settings.set("spark.python.worker.memory", "2g").set("spark.driver.bindAddress", "127.0.0.1")
    settings.set("spark.driver.host", "127.0.0.1").set("spark.ui.enabled", "false")
    context = SparkContext(conf=settings.set("spark.ui.showConsoleProgress", "false"))
    context.setLogLevel("ERROR")
    context.parallelize(range(100)).map(lambda n: (n % 3, n)).reduceByKey(operator.add).collect()
    return context


def make_spark_runner(transform):
    """Return a runner that applies `transform` to the RDD of input lines."""

    def run_spark_job(source, target):
        transform(get_spark_context().textFile(source.as_uri())).saveAsTextFile(target.as_uri())

    return run_spark_job


def format_pairs(pairs):
    return pairs.map(lambda pair: f"{pair[0]}\t{pair[1]}")


def make_spark_sum_runner(reference):
    mapper = runpy.run_path(str(EXAMPLES / reference))["mapper"]
    return make_spark_runner(
        lambda lines: format_pairs(
            lines.flatMap(mapper).reduceByKey(operator.add, 2).mapPartitions(sorted)
        )
    )


@make_spark_runner
def run_spark_pipes_to_csv(lines):
    return lines.map(lambda line: line.replace("||", ","))


@make_spark_runner
def run_spark_sort(lines):
    return lines.map(lambda line: (line, None)).repartitionAndSortWithinPartitions(2).keys()


@make_spark_runner
def run_spark_join(lines):
    def select_records(record_type):
        fields = lines.filter(lambda line: line[0] == record_type).map(lambda line: line.split(" "))
        return fields.map(lambda f: (int(f[1]), f[2]))

    return (
        select_records("C")
        .join(select_records("O"), 2)
        .map(lambda p: f"{p[0]}\t{p[1][0]}\t{p[1][1]}")
    )


@make_spark_runner
def run_spark_inverted_index(lines):
    format_postings = JOB_FUNCTIONS["format_postings"]
    return format_pairs(
        lines.flatMap(JOB_FUNCTIONS["emit_postings"])
        .groupByKey(2)
        .flatMap(lambda p: format_postings(*p))
    )


@make_spark_runner
def run_spark_secondary_sort(lines):
    from pyspark.rdd import portable_hash

    find_largest_increase = JOB_FUNCTIONS["find_largest_increase"]

    def reduce_partition(pairs):
        for sensor, group in itertools.groupby(pairs, lambda pair: pair[0][0]):
            yield from find_largest_increase(sensor, map(operator.itemgetter(1), group))

    pairs = lines.flatMap(JOB_FUNCTIONS["parse_reading"])
    ordered = pairs.repartitionAndSortWithinPartitions(2, lambda key: portable_hash(key[0]))
    return format_pairs(ordered.mapPartitions(reduce_partition))


@make_spark_runner
def run_spark_pagerank(lines):
    def distribute_rank(page):
        targets, rank = page[1]
        return [(page[0], 0), *((target, rank // len(targets)) for target in targets)]

    links = lines.flatMap(JOB_FUNCTIONS["parse_link"]).groupByKey(2).mapValues(list).cache()
    ranks = links.mapValues(lambda _: 1_000_000)
    for _ in range(10):
        received = links.join(ranks, 2).flatMap(distribute_rank).reduceByKey(operator.add, 2)
        ranks = received.mapValues(lambda total: 150_000 + total * 85 // 100)
    return format_pairs(links.join(ranks, 2).mapValues(operator.itemgetter(1)))


def run_duckdb_wordcount(source, target):
    import duckdb

    target.mkdir()
    csv_options = "quote='', escape='', header=false"
    duckdb.execute(f"""
        COPY (
            SELECT word || chr(9) || count(*) FROM (
                SELECT unnest(string_split(replace(line, chr(9), ' '), ' ')) AS word
                FROM read_csv('{source}', delim=chr(1), columns={{line: 'TEXT'}},
                              auto_detect=false, {csv_options})
            ) WHERE word <> '' GROUP BY word ORDER BY word
        ) TO '{target}/part-0' (quote '', escape '', header false)
    """)


def run_shell_pipeline(source, target):
    target.mkdir()
    command = '"$0" "$1" < "$3" | LC_ALL=C sort | "$0" "$2" > "$4"'
    run_command("sh", "-c", command, sys.executable, *SCRIPTS, source, target / "part-0")


def run_madoop(source, target):
    scripts = [shutil.copy(script, target.parent) for script in SCRIPTS]
    for script in scripts:
        os.chmod(script, 0o755)
    program = Path(sys.executable).with_name("madoop")
    run_command(
        program, "-input", source, "-output", target, "-mapper", scripts[0], "-reducer", scripts[1]
    )


def run_mrjob(source, target):
    script = BENCHMARKS / "peers" / "mrjob_wordcount.py"
    run_command(sys.executable, script, "-r", "local", source, "--output-dir", target)
