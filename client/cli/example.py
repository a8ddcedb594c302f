"""`minimr example`."""

import importlib.resources
import json
import shutil
from pathlib import Path

import click

from minimr.errors import InvalidArgumentError
from minimr.util import yaml_files

from .common import print_table

# These use no shell substitution, so they also run on Windows.
_JAVA_COMMANDS = """\
  minimr hadoop com.sun.tools.javac.Main -d classes {main_class}.java
  jar cf {name}.jar -C classes .
  minimr fs -put input {name}_input
  minimr hadoop jar {name}.jar {main_class} {name}_input {name}_output
  minimr fs -cat {name}_output/part-r-00000"""


@click.command("example")
@click.argument("name", required=False)
@click.argument("directory", metavar="[DIR]", required=False, type=click.Path(path_type=Path))
def copy_example(name: str | None, directory: Path | None) -> None:
    """Copy an example job to a new directory. Without a name, list them."""
    root = Path(str(importlib.resources.files("minimr.examples")))
    files = sorted([*root.glob("*/job.yaml"), *root.glob("*/*.java"), *root.glob("*/*.ipynb")])
    job_files = {file.parent.name: file for file in files}
    if not name:
        print_table([(key, _read_description(file)) for key, file in job_files.items()])
        return
    if name not in job_files:
        raise InvalidArgumentError(
            f"There is no example `{name}`. {yaml_files.suggest_choice(name, job_files)}"
        )
    directory = directory or Path(name)
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InvalidArgumentError(f"{directory} exists already. Specify a new or empty directory.")
    ignore = shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints")
    shutil.copytree(
        root / name, directory, ignore=ignore, copy_function=shutil.copyfile, dirs_exist_ok=True
    )
    if job_files[name].suffix == ".java":
        print(f"Copied the example to {directory}. In that directory, with a cluster running, try:")
        print(_JAVA_COMMANDS.format(main_class=job_files[name].stem, name=name))
    elif job_files[name].suffix == ".ipynb":
        notebook = directory / job_files[name].name
        print(f"Copied the example to {directory}. Try: jupyter lab {notebook}")
    else:
        print(f"Copied the example to {directory}. Try: minimr run {directory / 'job.yaml'}")


def _read_description(job_file: Path) -> str:
    """Return the text of the `#` or `//` comment on the first line of `job_file`.

    For a notebook, that line is the heading in its first cell.
    """
    text = job_file.read_text("utf-8")
    if job_file.suffix == ".ipynb":
        text = "".join(json.loads(text)["cells"][0]["source"])
    return text.splitlines()[0].lstrip("#/ ")
