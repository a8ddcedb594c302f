"""Finds key specs, such as `-k2,2nr`, that have no effect or not the intended one."""

from collections.abc import Iterator

from minimr.job.key_fields import KeyFields, find_ignored_tokens, parse_key_specs
from minimr.job.spec import Command, JobSpec


def find_key_field_warnings(step: JobSpec) -> Iterator[str]:
    mappers = [source.mapper for source in step.sources] or [step.mapper]
    commands = [mapper for mapper in mappers if isinstance(mapper, Command)]
    for option, fields in (("partitioner", step.partitioner), ("order", step.order)):
        if not isinstance(fields, KeyFields):
            continue
        prefix = f"Warning: `{option}.key_fields: {fields.key_fields}`"
        if ignored := find_ignored_tokens(fields.key_fields):
            yield f"{prefix} has {' '.join(ignored)}, which has no effect. Use -k, -n, -r or -nr."
        specs = parse_key_specs(fields.key_fields)
        required_count = max((max(s.first_field, s.last_field) for s in specs), default=0)
        mismatches = (
            _describe_mismatch(option, fields, required_count, mapper) for mapper in commands
        )
        if specs and (mismatch := next(filter(None, mismatches), None)):
            yield f"{prefix} {mismatch}"


def _describe_mismatch(
    option: str, fields: KeyFields, required_count: int, mapper: Command
) -> str | None:
    separator = mapper.output_separator
    if fields.separator == separator and required_count > mapper.key_fields:
        return (
            f"refers to field {required_count}, but the key ends after field "
            f"{mapper.key_fields}, and later fields have no effect. "
            f"Set `mapper.key_fields: {required_count}`."
        )
    if fields.separator == "\t" != separator and mapper.key_fields > 1:
        return (
            f"splits the key at tabs, but the mapper separates its fields with {separator!r}. "
            f"Set `{option}.separator: {separator!r}`."
        )
    return None
