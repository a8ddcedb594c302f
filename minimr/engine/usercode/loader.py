"""Loads the functions and classes that a job references, once per attempt."""

import contextlib
from collections.abc import Iterator
from typing import Any

from minimr.engine.context import AttemptContext
from minimr.errors import MinimrError, NonRetryableJobError
from minimr.job.callables import CALLABLES_REFERENCE_FILE, ShippedCallables, get_shipped_object
from minimr.job.spec import split_reference

from .error_reporting import convert_error, format_traceback
from .job_imports import JobImporter
from .process_state import isolate_process_state


@contextlib.contextmanager
def load_job_functions(context: AttemptContext) -> Iterator[dict[Any, Any]]:
    """Execute the step's modules, and yield its functions and classes by FILE:NAME reference.

    Every attempt loads all of them, so that an error in the reducer fails the job in its first map.
    Side files are installed first, because a module may read one at import time.
    """
    context.install_side_files()
    roles = {
        reference: role
        for _, role, reference in context.spec.iterate_code_references()
        if isinstance(reference, str)
    }
    directories = {
        (context.code / split_reference(reference)[0]).parent: None for reference in roles
    }
    shipped = ShippedCallables.read_file(context.code)
    importer = JobImporter(
        context.code, list(directories), context.scratch, shipped.module_names if shipped else ()
    )
    with isolate_process_state(), importer.enable_imports(), contextlib.ExitStack() as stack:
        if shipped:
            stack.enter_context(shipped.install_source_lines())
            try:
                stack.enter_context(shipped.load_objects())
            except MinimrError:
                raise
            except (Exception, SystemExit) as error:
                heading = "The job's functions could not be unpickled"
                raise convert_error(error, context, heading) from error
        yield {
            reference: _load_function(context, importer, role, *split_reference(reference))
            for reference, role in roles.items()
        }


def _load_function(
    context: AttemptContext, importer: JobImporter, role: str, file: str, name: str
) -> Any:
    if file == CALLABLES_REFERENCE_FILE:
        return get_shipped_object(name)
    try:
        module = importer.load_file(context.code / file)
    except SyntaxError as error:
        raise NonRetryableJobError(
            format_traceback(error, context, f"{file} could not be loaded")
        ) from error
    except (Exception, SystemExit) as error:
        raise convert_error(error, context, f"{file} could not be loaded") from error
    if not callable(getattr(module, name, None)):
        defined_names = [
            attribute
            for attribute, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise NonRetryableJobError(
            f"`{role}` names {file}:{name}, but that file has no function or class `{name}`. "
            + (
                f"It has: {', '.join(defined_names)}."
                if defined_names
                else "It defines no callables."
            )
        )
    return getattr(module, name)
