"""Reads an archive as the sequence of its member files."""

import copy
from collections.abc import Callable, Iterator
from typing import IO, Any

from minimr.engine.bad_records import Location
from minimr.engine.batch.key_value_batch import KeyValueBatch
from minimr.engine.context import AttemptContext
from minimr.job.file_types import get_archive_format
from minimr.job.spec import InputOptions
from minimr.stubs.jobs_pb2 import InputRange

from .reader import Opener, Reader, Records
from .unpacking import Member, iterate_members


class ArchiveReader(Reader):
    def __init__(
        self,
        context: AttemptContext,
        input_range: InputRange,
        options: InputOptions,
        open_file: Opener,
        member_type: type[Reader],
    ) -> None:
        super().__init__(context, input_range, options, open_file)
        self.parameters = member_type.parameters
        self._member_type = member_type
        self._archive: IO[bytes] | None = None
        self._current_reader: Reader | None = None

    def iterate_files(self) -> Iterator[Reader]:
        with self.open_file() as archive:
            self._archive = archive
            for member in iterate_members(
                self.input_range.file.label, archive, self.context.scratch
            ):
                for reader in self._open_member(member).iterate_files():
                    self._current_reader = reader
                    self.context.job_context.input_file = reader.input_range.file.name
                    yield reader

    def _open_member(self, member: Member) -> Reader:
        file = copy.copy(self.input_range.file)
        file.label, file.length = f"{file.label}/{member.name}", member.length
        if not member.is_only_member:
            file.name += f"/{member.name}"
            file.uri = file.uri and f"{file.uri}/{member.name}"
        arguments = (
            self.context,
            InputRange(file=file, end=member.length),
            self.options,
            member.open,
        )
        if get_archive_format(member.name):
            return ArchiveReader(*arguments, self._member_type)
        return self._member_type(*arguments)

    def _chain_files[T](self, read: Callable[[Reader], Iterator[T]]) -> Iterator[T]:
        return (batch for reader in self.iterate_files() for batch in read(reader))

    def read_records(self) -> Iterator[Records]:
        return self._chain_files(lambda reader: reader.read_records())

    def read_pairs(self) -> Iterator[KeyValueBatch]:
        return self._chain_files(lambda reader: reader.read_pairs())

    def read_tables(self) -> Iterator[Any]:
        return self._chain_files(lambda reader: reader.read_tables())

    @property
    def position(self) -> int:
        return self._archive.tell() if self._archive else 0

    def locate_record(self, index: int) -> Location:
        assert self._current_reader
        return self._current_reader.locate_record(index)

    def describe_location(self, index: int) -> str:
        return (
            self._current_reader.describe_location(index)
            if self._current_reader
            else self.input_range.file.label
        )
