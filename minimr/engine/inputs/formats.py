"""Selects the reader for an input range."""

from typing import Any

from minimr.engine.context import AttemptContext
from minimr.job.file_types import get_archive_format
from minimr.job.spec import InputOptions, InputSpec
from minimr.stubs.jobs_pb2 import InputFile, InputRange, Stage

from .archives import ArchiveReader
from .delimited import DelimitedReader
from .intermediate import IntermediateReader
from .parquet import ParquetReader
from .range import RangeReader
from .reader import Reader
from .sample import SampleReader
from .snapshot import FixedLengthFile
from .text import JsonLinesReader, KeyValueReader, OffsetsReader, TextReader, WholeFileReader

_READERS: dict[str, type[Reader]] = {
    "text": TextReader,
    "offsets": OffsetsReader,
    "keyvalue": KeyValueReader,
    "csv": DelimitedReader,
    "tsv": DelimitedReader,
    "jsonl": JsonLinesReader,
    "parquet": ParquetReader,
    "file": WholeFileReader,
}


def get_input_options(context: AttemptContext, file: InputFile) -> InputOptions:
    """Return the options that specify how `file` is read and mapped."""
    if context.stage.kind == Stage.EXPORT:
        return InputOptions()
    return context.spec if file.is_intermediate else context.spec.sources[file.source]


def open_reader(context: AttemptContext, input_range: InputRange, options: InputOptions) -> Reader:
    reader_type = _READERS[options.format]
    if input_range.file.is_intermediate:
        reader_type = IntermediateReader
    elif isinstance(options, InputSpec) and options.range is not None:
        reader_type = RangeReader

    def open_file() -> Any:
        return FixedLengthFile(
            context.environment.open_file(input_range.file),
            input_range.file.length,
            input_range.file.label,
        )

    reader: Reader
    if get_archive_format(input_range.file.label):
        reader = ArchiveReader(context, input_range, options, open_file, reader_type)
    else:
        reader = reader_type(context, input_range, options, open_file)
    return SampleReader(reader) if input_range.record_limit else reader
