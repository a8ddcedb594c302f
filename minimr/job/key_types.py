"""Rejects a job that emits incomparable types, such as text and numbers, in one field of its keys.

`123` and `"123"` would form two groups, so a join on them would silently match nothing. Each map
task validates the keys that it emits, and the master compares the types between map tasks.
"""

import hashlib
import reprlib

from minimr.errors import NonRetryableJobError
from minimr.stubs.jobs_pb2 import KeyType

_COLUMNS_FIELD_PREFIX = "columns of input "

# A field's non-integer number type is registered separately, under its name with this suffix.
FRACTION_SUFFIX = " fraction"
FLOAT, DECIMAL, DATE = "a float", "a Decimal", "a date"
NAIVE_DATETIME, AWARE_DATETIME = "a naive datetime", "an aware datetime"

_DEFAULT_REMEDY = (
    "Keys of different types are never equal. Convert them to one type in the mapper, with str() "
    "or int()."
)
_DATE_REMEDY = "A date never equals a datetime. In the mapper, call `.date()` on the datetime."
_REMEDIES = {
    frozenset({FLOAT, DECIMAL}): (
        "The float 0.1 does not equal Decimal('0.1'). In the mapper, convert the float with "
        "`Decimal(str(number))`."
    ),
    frozenset({NAIVE_DATETIME, AWARE_DATETIME}): (
        "They cannot be compared. In the mapper, give the naive one its time zone, with "
        "`.replace(tzinfo=...)`."
    ),
    frozenset({DATE, NAIVE_DATETIME}): _DATE_REMEDY,
    frozenset({DATE, AWARE_DATETIME}): _DATE_REMEDY,
}


def describe_columns(names: list[str], source_index: int, label: str) -> KeyType:
    """Return a KeyType that represents the column `names` passed to a streaming command.

    All map tasks of the `input` entry `source_index` must report the same columns.
    """
    digest = hashlib.blake2b(repr(names).encode(), digest_size=16).hexdigest()
    example = f"{label} has the columns {reprlib.repr(names)}"
    return KeyType(
        field=f"{_COLUMNS_FIELD_PREFIX}{source_index}", type_name=digest, example=example
    )


class KeyTypeRegistry(dict[str, KeyType]):
    """The first type registered for each field: "" is the whole key, "2" its second field."""

    def register_type(self, key_type: KeyType) -> None:
        """Record `key_type`. Raise NonRetryableJobError if its field has another type."""
        first = self.setdefault(key_type.field, key_type)
        if first.type_name == key_type.type_name:
            return
        if key_type.field.startswith(_COLUMNS_FIELD_PREFIX):
            raise NonRetryableJobError(
                f"A command receives fields by position, but {first.example} and "
                f"{key_type.example}. Give the files the same columns in the same order, or use a "
                "Python mapper."
            )
        field = key_type.field.removesuffix(FRACTION_SUFFIX)
        subject = f"Field {field} of the keys" if field else "The key"
        remedy = _REMEDIES.get(frozenset({first.type_name, key_type.type_name}), _DEFAULT_REMEDY)
        raise NonRetryableJobError(
            f"{subject} is {first.type_name} in one record, {first.example}, and "
            f"{key_type.type_name} in another, {key_type.example}. {remedy}"
        )
