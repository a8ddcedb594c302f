"""Recognises the errors that Python 2 code raises under Python 3."""

import re

_PYTHON2_ERROR = re.compile(
    r"SyntaxError: (Missing parentheses in call to|leading zeros in decimal"
    r"|(Lambda expression|Function) parameters cannot be parenthesized)"
    r"""|^ +(.*\bprint +[^ (=]|.*<>|.*`.+`|.*\bur["']|.*\b\d+L\b|raise \w+,).*\n.*\nSyntaxError"""
    r"|NameError: name '(xrange|unicode|unichr|basestring|long|raw_input|reload)' is not"
    r"|AttributeError: .* no attribute '(iter(items|keys|values)|has_key|maxint)'"
    r"|unsupported operand type\(s\) for >>: 'builtin_function_or_method'",
    re.MULTILINE,
)


def is_python2_error(traceback_text: str) -> bool:
    return _PYTHON2_ERROR.search(traceback_text) is not None
