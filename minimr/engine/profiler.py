"""Samples the stack of an attempt, and charges its time to engine phases and to lines of job code.

Sampling costs a few percent whatever the code does. A tracing profiler would multiply the time of
a short mapper, and so misreport the very proportions that the user wants to know.
"""

import linecache
import os
import sys
import sysconfig
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from types import FrameType

from minimr.stubs.jobs_pb2 import AttemptResult, ProfileEntry

from .context import AttemptContext

_INTERVAL_SECONDS = 0.002
# With the default of 5 ms, most samples would be taken where Arrow releases the GIL.
_SWITCH_INTERVAL_SECONDS = 0.0001
_MAX_ENTRIES = 60
_OTHER_PHASE = "other"
# The pipeline is a chain of generators, so the innermost of these modules is the one at work.
_PHASES = {
    "minimr.engine.inputs": "read",
    "minimr.engine.usercode.loader": "load code and side files",
    "minimr.engine.usercode.collector": "collect pairs",
    "minimr.engine.usercode.grouper": "group",
    "minimr.engine.shuffle.combiners": "aggregate",
    "minimr.engine.shuffle.aggregates": "aggregate",
    "minimr.engine.shuffle.sorting": "sort",
    "minimr.engine.mappers": "collect pairs",
    "minimr.engine.streaming": "wait for commands",
    "minimr.engine.map_task": "shuffle",
    "minimr.engine.reduce_task": "shuffle",
    "minimr.engine.outputs": "write",
    "minimr.store.writer": "write",
}
_LIBRARY_PREFIXES = ("<frozen ", "<string>", sysconfig.get_path("stdlib"))

type _Site = tuple[str, str, int]  # Activity, file and line. A phase has no file.


def run_with_profile(
    context: AttemptContext, run_task: Callable[[], AttemptResult]
) -> AttemptResult:
    """Return `run_task()`, with its profile if the job asks for one."""
    if not context.spec.profile:
        return run_task()
    sampler = _StackSampler(sys._getframe())
    switch_interval = sys.getswitchinterval()
    sys.setswitchinterval(_SWITCH_INTERVAL_SECONDS)
    sampler.start()
    try:
        result = run_task()
    finally:
        sampler.stop_event.set()
        sampler.join()
        sys.setswitchinterval(switch_interval)
    ranked = sorted(sampler.seconds.items(), key=lambda item: (bool(item[0][1]), -item[1]))
    for (activity, file, line), seconds in ranked[:_MAX_ENTRIES]:
        result.profile.add(
            activity=activity,
            location=f"{os.path.basename(file)}:{line}" if file else "",
            source=sampler.sources.get((file, line), ""),
            seconds=seconds,
        )
    if omitted_seconds := sum(seconds for _, seconds in ranked[_MAX_ENTRIES:]):
        result.profile.append(ProfileEntry(activity=_OTHER_PHASE, seconds=omitted_seconds))
    return result


class _StackSampler(threading.Thread):
    """Samples the frames of the creating thread below `root_frame`."""

    def __init__(self, root_frame: FrameType) -> None:
        super().__init__(daemon=True)
        self.stop_event = threading.Event()
        self.seconds: defaultdict[_Site, float] = defaultdict(float)
        self.sources: dict[tuple[str, int], str] = {}
        self._root_frame = root_frame
        self._thread_id = threading.get_ident()

    def run(self) -> None:
        sampled_at = time.perf_counter()
        while not self.stop_event.wait(_INTERVAL_SECONDS):
            site = _, file, line = self._find_site(sys._current_frames()[self._thread_id])
            now = time.perf_counter()
            self.seconds[site] += now - sampled_at
            sampled_at = now
            if file and (file, line) not in self.sources:  # While the job's code is loaded.
                text = linecache.getline(file, line).strip()[:100]
                self.sources[file, line] = text.encode(errors="replace").decode()

    def _find_site(self, frame: FrameType | None) -> _Site:
        """Return the innermost line of job code or phase. A library counts for its caller."""
        while frame and frame is not self._root_frame:
            module, code = str(frame.f_globals.get("__name__")), frame.f_code
            if module.startswith("minimr."):
                if phase := _PHASES.get(module) or _PHASES.get(module.rpartition(".")[0]):
                    return phase, "", 0
            elif not _is_library_file(code.co_filename):
                return code.co_qualname, code.co_filename, frame.f_lineno or code.co_firstlineno
            frame = frame.f_back
        return _OTHER_PHASE, "", 0


def _is_library_file(file: str) -> bool:
    return (
        file.startswith(_LIBRARY_PREFIXES) or "-packages" in file or "environments" + os.sep in file
    )
