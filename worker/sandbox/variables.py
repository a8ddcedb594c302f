"""The environment variables that a sandboxed task inherits from its worker."""

import os
import site
import sys
from pathlib import Path

from .readable_paths import list_readable_roots

_INHERITED_NAMES = {
    *("LANG", "LANGUAGE", "TZ", "LD_LIBRARY_PATH", "JAVA_HOME"),
    *("PYTHONHOME", "PYTHONPATH", "PYTHONUTF8", "PYTHONWARNINGS", "PYTHON_JIT"),
    *("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"),
}


def build_clean_variables() -> dict[str, str]:
    variables = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED_NAMES or name.startswith("LC_")
    }
    # A search would otherwise find a program, such as a pyenv shim, that the task cannot execute.
    roots = set(list_readable_roots())
    variables["PATH"] = os.pathsep.join(
        directory
        for directory in os.get_exec_path()
        if not roots.isdisjoint(Path(os.path.realpath(directory), "program").parents)
    )
    if site.getusersitepackages() in sys.path:  # A task's HOME is its temporary directory.
        variables["PYTHONUSERBASE"] = site.getuserbase()
    return variables
