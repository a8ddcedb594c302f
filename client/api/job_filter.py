"""Selects jobs from a listing, for `minimr job list` and the jobs page."""

from collections.abc import Iterable

from minimr.errors import InvalidArgumentError

from .status import JobStatus

DISPLAY_STATES = ("queued", "running", "succeeded", "failed", "killed")


def filter_jobs(
    jobs: Iterable[JobStatus], user: str = "", state: str = "", search_text: str = ""
) -> list[JobStatus]:
    """Return the `jobs` that match every argument that is not empty.

    `state` is a `JobStatus.display_state`. `search_text` is part of a name or id, in any case.
    """
    if state and state not in DISPLAY_STATES:
        raise InvalidArgumentError(
            f"{state!r} is not a job state. Use one of {', '.join(DISPLAY_STATES)}."
        )
    search_text = search_text.strip().casefold()
    return [
        job
        for job in jobs
        if user in ("", job.user) and state in ("", job.display_state)
        if search_text in job.name.casefold() or search_text in job.id
    ]
