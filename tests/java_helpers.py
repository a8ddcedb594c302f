"""Builds jars for the tests of Java jobs, which are all marked `slow`."""

import subprocess
import zipfile

import pytest

from minimr.java.toolchain import describe_missing_java, find_toolchain

JAVA_MARKS = [
    pytest.mark.slow,
    pytest.mark.skipif(bool(describe_missing_java()), reason="needs a JDK and Hadoop's jars"),
]


def build_jar(directory, *sources):
    """Compile the Java files `sources` against Hadoop, and return the path of their jar."""
    toolchain, classes = find_toolchain(), directory / "classes"
    options = ["-proc:none", "-nowarn", "-d", classes, "-cp", toolchain.class_path]
    subprocess.run([toolchain.javac, *options, *sources], check=True)
    with zipfile.ZipFile(directory / "job.jar", "w") as jar:
        for file in classes.rglob("*.class"):
            jar.write(file, file.relative_to(classes))
    return directory / "job.jar"
