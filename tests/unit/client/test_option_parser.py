"""The parser that the generic options, the file shell and Streaming share."""

import pytest

from minimr.client.cli.hadoop.option_parser import Arity, OptionParser

ARITIES = {"r": Arity.NONE, "f": Arity.NONE, "t": Arity.ONE, "D": Arity.PROPERTY, "in": Arity.MANY}


@pytest.mark.parametrize(
    ("settings", "line", "expected_options", "expected_operands"),
    [
        ({}, "-r -t -f a -f", [("r", ""), ("t", "-f")], "a -f"),
        ({}, "-in a b -r", [("in", "a"), ("in", "b"), ("r", "")], ""),
        ({}, "-D a .b=1 .c", [("D", "a.b=1")], ".c"),
        ({}, "-rf", [], "-rf"),
        ({}, "--r", [], "--r"),
        ({"allows_extra_dashes": True}, "--r", [("r", "")], ""),
        ({"allows_combined_flags": True}, "-rf -rt", [("r", ""), ("f", "")], "-rt"),
        ({"allows_combined_flags": True}, "- -r", [], "- -r"),
        ({"allows_interspersed_operands": True}, "a -r -x -- -f", [("r", "")], "a -x -- -f"),
        ({"attached_value_patterns": {"D": "D(.*)"}}, "-Da .b=1", [("D", "a.b=1")], ""),
    ],
)
def test_arguments_are_split_into_options_and_operands(
    settings, line, expected_options, expected_operands
):
    options, operands = OptionParser(ARITIES, ValueError, **settings).parse_arguments(line.split())
    assert (options, operands) == (expected_options, expected_operands.split())


@pytest.mark.parametrize("name", ["t", "D", "in"])
def test_missing_value_raises_the_configured_error(name):
    with pytest.raises(ValueError, match=f"^{name}$"):
        OptionParser(ARITIES, ValueError).parse_arguments(["-r", f"-{name}"])
