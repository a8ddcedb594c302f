"""Restores process-wide state between attempts that run in the same process."""

import builtins
import contextlib
import csv
import decimal
import gc
import locale
import logging
import os
import random
import signal
import socket
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import numpy as np

type _Accessors = tuple[Callable[[], Any], Callable[[Any], object]]

_DECIMAL_SETTINGS = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


@contextlib.contextmanager
def isolate_process_state() -> Iterator[None]:
    """Start with a new decimal context and new random seeds, and restore all settings on exit."""
    with contextlib.ExitStack() as stack:
        for get_value, set_value in _list_accessors():
            stack.callback(_restore_value, get_value, set_value, get_value())
        stack.enter_context(contextlib.chdir(os.curdir))
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(decimal.localcontext(decimal.Context()))
        stack.enter_context(np.errstate())
        stack.enter_context(np.printoptions())
        random.seed()
        if numpy_random := sys.modules.get("numpy.random"):
            stack.callback(numpy_random.set_bit_generator, numpy_random.get_bit_generator())
            numpy_random.set_bit_generator(numpy_random.MT19937())
        yield


def _restore_value(
    get_value: Callable[[], Any], set_value: Callable[[Any], object], saved: Any
) -> None:
    if get_value() != saved:
        set_value(saved)


def _list_accessors() -> list[_Accessors]:
    root_logger = logging.getLogger()
    return [
        (os.environ.copy, _set_environment),
        (_get_umask, os.umask),
        (random.getstate, random.setstate),
        (lambda: locale.setlocale(locale.LC_ALL), lambda v: locale.setlocale(locale.LC_ALL, v)),
        (sys.getrecursionlimit, sys.setrecursionlimit),
        (sys.get_int_max_str_digits, sys.set_int_max_str_digits),
        (sys.getswitchinterval, sys.setswitchinterval),
        (gc.isenabled, lambda is_enabled: gc.enable() if is_enabled else gc.disable()),
        (gc.get_threshold, lambda thresholds: gc.set_threshold(*thresholds)),
        (csv.field_size_limit, csv.field_size_limit),
        (_get_csv_dialects, _set_csv_dialects),
        (socket.getdefaulttimeout, socket.setdefaulttimeout),
        (_get_signal_handlers, _set_signal_handlers),
        (vars(builtins).copy, lambda saved: _replace_items(vars(builtins), saved)),
        (lambda: root_logger.level, root_logger.setLevel),
        (lambda: root_logger.manager.disable, logging.disable),
        (lambda: list(root_logger.handlers), lambda v: setattr(root_logger, "handlers", v)),
        (lambda: list(sys.argv), lambda arguments: setattr(sys, "argv", arguments)),
        _make_attribute_accessors(tempfile, "tempdir"),
        *(_make_attribute_accessors(decimal.DefaultContext, name) for name in _DECIMAL_SETTINGS),
    ]


def _make_attribute_accessors(owner: object, name: str) -> _Accessors:
    return lambda: getattr(owner, name), lambda value: setattr(owner, name, value)


def _replace_items(mapping: MutableMapping[str, Any], saved: dict[str, Any]) -> None:
    """Make `mapping` equal to `saved` without clearing it, because other threads read it."""
    mapping.update(saved)
    for name in mapping.keys() - saved.keys():
        del mapping[name]


def _set_environment(saved: dict[str, str]) -> None:
    _replace_items(os.environ, saved)
    if reload_time_zone := getattr(time, "tzset", None):
        reload_time_zone()


def _get_umask() -> int:
    os.umask(mask := os.umask(0o077))
    return mask


def _get_csv_dialects() -> dict[str, Any]:
    return {name: csv.get_dialect(name) for name in csv.list_dialects()}


def _set_csv_dialects(saved: dict[str, Any]) -> None:
    for name in set(csv.list_dialects()) - saved.keys():
        csv.unregister_dialect(name)
    for name, dialect in saved.items():
        csv.register_dialect(name, dialect)


def _get_signal_handlers() -> dict[int, Any]:
    return {number: signal.getsignal(number) for number in signal.valid_signals()}


def _set_signal_handlers(saved: dict[int, Any]) -> None:
    for number, handler in saved.items():
        if handler is not None and signal.getsignal(number) != handler:
            if number == getattr(signal, "SIGALRM", None):
                signal.alarm(0)  # Without its handler, a pending alarm would end the process.
            signal.signal(number, handler)
