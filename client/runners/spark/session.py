"""Checks Spark's prerequisites, and creates the SparkContext."""

import importlib.util
import os
import shutil
import sys
from typing import Any

from minimr.errors import InvalidArgumentError
from minimr.util.platform_support import build_install_command


def require_spark() -> None:
    """Raise InvalidArgumentError if PySpark, fsspec or Java is not installed."""
    if not all(map(importlib.util.find_spec, ("pyspark", "fsspec"))):
        raise InvalidArgumentError(
            "`--engine spark` requires minimr's `spark` extra. Run "
            f"`{build_install_command('pyspark', 'requests')}`."
        )
    java_home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(java_home, "bin") if java_home else None):
        location = f"in JAVA_HOME, {java_home}" if java_home else "on the PATH"
        raise InvalidArgumentError(
            f"Spark needs Java 17 or later, and no `java` was found {location}. Install a JDK."
        )


def get_spark_context(master_url: str | None, job_name: str) -> Any:
    """Return this process's SparkContext, and create it if there is none."""
    from pyspark import SparkConf, SparkContext

    settings = SparkConf().setAppName(f"minimr {job_name}").setExecutorEnv("PYTHONUTF8", "1")
    if master_url:
        settings.setMaster(master_url)
    if not master_url or master_url.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        context = SparkContext.getOrCreate(settings)
    except Exception as error:  # Py4J raises JVM errors as several unrelated classes.
        raise InvalidArgumentError(
            f"Spark did not start: {' '.join(str(error).splitlines()[:2])}"
        ) from None
    context.setLogLevel("FATAL")  # The runner reports task failures; Spark would duplicate them.
    return context
