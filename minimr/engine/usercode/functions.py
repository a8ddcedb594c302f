"""Calls a job's function or class with the arguments that its signature declares."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from minimr.engine.context import AttemptContext
from minimr.errors import MinimrError, NonRetryableJobError

from .error_reporting import convert_error, short_repr

type PairFunction = Callable[[Any], Iterable[Any]]  # Returns unvalidated pairs.


class UserFunction:
    """A mapper, combiner or reducer: a function, an object, or a class to instantiate."""

    def __init__(
        self, context: AttemptContext, role: str, target: Any, parameters: tuple[str, ...]
    ) -> None:
        self.role = role
        self._context = context
        self._job_context = context.get_job_context(role)
        if inspect.isclass(target.func if isinstance(target, functools.partial) else target):
            with self.annotate_errors(lambda: "in __init__()"):
                instance = self._call_lifecycle_method(target)
            if not callable(instance):
                raise NonRetryableJobError(
                    f"The {role} class {type(instance).__name__} needs a method "
                    f"`__call__(self, {', '.join(parameters)})`."
                )
            target = instance
        self._close = getattr(target, "close", None)
        if inspect.isfunction(type(target).__call__):
            target = target.__call__
        self._is_generator = inspect.isgeneratorfunction(target)
        # Takes `parameters`, and returns the function's result unvalidated.
        self.call_with_context = self._bind_context(target, parameters)

    def _bind_context(self, function: Any, parameters: tuple[str, ...]) -> Callable[..., Any]:
        """Check the signature, and return a callable that takes only `parameters`.

        `ctx` is passed positionally where possible, because a keyword argument slows every call.
        """
        signature = inspect.signature(function)
        names = list(signature.parameters)
        arguments, keywords, context_index = list(parameters), {}, None
        if "ctx" in names[: len(parameters) + 1] and (
            signature.parameters["ctx"].kind is not inspect.Parameter.KEYWORD_ONLY
        ):
            context_index = names.index("ctx")
            arguments.insert(context_index, "ctx")
        elif "ctx" in names:
            keywords = {"ctx": self._job_context}
        try:
            signature.bind(*arguments, **keywords)
        except TypeError:
            raise NonRetryableJobError(
                f"The {self.role} takes ({', '.join(names)}), but here it is called with "
                f"({', '.join(parameters)}). Declare those parameters, and optionally `ctx`."
            ) from None
        if context_index is not None:
            return _insert_argument(function, len(parameters), context_index, self._job_context)
        return functools.partial(function, **keywords) if keywords else function

    def _call_lifecycle_method(self, function: Any) -> Any:
        has_context_parameter = "ctx" in inspect.signature(function).parameters
        return function(ctx=self._job_context) if has_context_parameter else function()

    def bind_for_pairs(self) -> Callable[..., Iterable[Any]]:
        """Return a function that is like `call_with_context`, but always returns an iterable."""
        call = self.call_with_context

        def call_and_validate(*arguments: Any) -> Iterable[Any]:
            result = call(*arguments)
            return result if type(result) is list else self._validate_return_value(result)

        return call if self._is_generator else call_and_validate

    def close(self) -> Any:
        return self._call_lifecycle_method(self._close) if self._close else None

    def close_for_pairs(self) -> Iterable[Any]:
        """Return the unvalidated pairs of the class's `close` method."""
        return self._validate_return_value(self.close())

    def _validate_return_value(self, result: Any) -> Iterable[Any]:
        if result is None:
            return ()
        if isinstance(result, tuple | str | bytes | dict) or not isinstance(result, Iterable):
            raise NonRetryableJobError(
                f"The {self.role} returned {short_repr.repr(result)}. Write `yield key, value`, or "
                "return a list of such pairs."
            )
        return result

    @contextlib.contextmanager
    def annotate_errors(self, describe_record: Callable[[], str]) -> Iterator[None]:
        """Add the result of `describe_record` to any error raised in the block."""
        try:
            yield
        except NonRetryableJobError as error:
            raise NonRetryableJobError(
                f"{error}\nThe {self.role} failed {describe_record()}"
            ) from error
        except MinimrError:
            raise
        except (Exception, SystemExit) as error:
            raise convert_error(
                error, self._context, f"The {self.role} failed {describe_record()}"
            ) from error


def _insert_argument(
    function: Callable[..., Any], argument_count: int, index: int, argument: Any
) -> Callable[..., Any]:
    """Return a function of `argument_count` arguments, which also passes `argument` at `index`."""
    # The usual signatures are spelled out, because a call with `*` is several times slower.
    if index == argument_count == 1:
        return lambda first: function(first, argument)
    if index == argument_count == 2:
        return lambda first, second: function(first, second, argument)
    return lambda *arguments: function(*arguments[:index], argument, *arguments[index:])
