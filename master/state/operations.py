"""Work that would block the master for too long as one event, written as a generator.

Each step up to a `yield` is an event, so any state may change between two steps. A step yields
None, or a pure function that the driver calls, off its event loop, before the next step. A driver
may abandon an operation, so only the last step may change what is stored.
"""

from collections.abc import Callable, Generator
from concurrent.futures import Future

type Operation[T] = Generator[Callable[[], None] | None, None, T]

MAX_STEP_SIZE = 2000  # Files or tasks. A step of that size takes about 20 ms.


def compute_value[T](function: Callable[[], T], is_large: bool) -> Operation[T]:
    """Return `function()`. If `is_large`, it runs concurrently, so its input must not change."""
    if not is_large:
        return function()
    future: Future[T] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    yield run_function
    return future.result()


def run_to_completion[T](operation: Operation[T]) -> T:
    """Run all steps of `operation` as one event."""
    while True:
        try:
            function = next(operation)
        except StopIteration as end:
            value: T = end.value
            return value
        if function:
            function()
