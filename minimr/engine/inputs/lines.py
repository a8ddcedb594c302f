"""Reads the lines of one input range of a file, with Hadoop's split semantics.

The line terminators are LF, CRLF and a lone CR. A range [start, end) owns the lines whose first
byte is at start < offset <= end, and the first range also owns offset 0. A reader therefore skips
the line that contains `start` and reads past `end`, and every line has exactly one owner.
"""

import codecs
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import numpy as np

from minimr.engine.bad_records import Location
from minimr.engine.batch.columns import Column
from minimr.engine.batch.text import split_lines
from minimr.errors import NonRetryableJobError
from minimr.job.file_types import get_codec
from minimr.job.spec import InputOptions
from minimr.job.splits import has_plain_line_ends, is_splittable
from minimr.stubs.jobs_pb2 import InputRange
from minimr.util.units import KIB, MIB

from .decompression import decompress_file
from .diagnosis import SIGNATURE_BYTES, describe_decode_error, reject_binary_file

MAX_LINE_BYTES = 64 * MIB
READ_BYTES = 64 * KIB
_LINE_END = re.compile(rb"\r\n?|\n")


def align_to_lines(
    chunks: Iterable[bytes], describe_line: Callable[[], str], max_bytes: int = MAX_LINE_BYTES
) -> Iterator[bytes]:
    """Yield the bytes of `chunks`, re-split so that each chunk ends at a line boundary."""
    pending: list[bytes] = []
    size = 0
    for data in chunks:
        boundary = data.rfind(b"\n") + 1
        # A trailing CR may be the first byte of a CRLF.
        boundary = data.rfind(b"\r", boundary, -1) + 1 or boundary
        if boundary or (pending and pending[-1].endswith(b"\r")):
            yield b"".join([*pending, memoryview(data)[:boundary]])
            pending, size = [], 0
        pending.append(data[boundary:])
        size += len(data) - boundary
        if size > max_bytes:
            raise NonRetryableJobError(
                f"{describe_line()} is longer than {max_bytes // MIB} MiB, the limit for one line. "
                "Check that it is text, and split it into lines."
            )
    if size:
        yield b"".join(pending)


def normalize_line_endings(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


class LineReader:
    _unit = "line"
    # If set, it receives each undecodable line's number in this input range, bytes and error. It
    # returns the line's replacement, or None to skip the line.
    on_undecodable: Callable[[int, bytes, UnicodeError], bytes | None] | None = None

    def __init__(
        self,
        input_range: InputRange,
        options: InputOptions,
        open_file: Callable[[], IO[bytes]],
        skip_lines: int,
        read_bytes: int = READ_BYTES,
        max_line_bytes: int = MAX_LINE_BYTES,
    ) -> None:
        self.position = input_range.start  # Byte offset in the stored, possibly compressed, file.
        self.lines_before = 0  # Lines of this input range that precede the current batch.
        self._input_range = input_range
        self._label = input_range.file.label
        self._open_file = open_file
        self._encoding = options.encoding
        self._errors = options.encoding_errors
        self._max_line_bytes = max_line_bytes
        self._skip_lines = skip_lines
        self._read_bytes = read_bytes
        self._end = input_range.end if is_splittable(self._label, options) else None
        self._first_offset = (
            input_range.start
        )  # Offset of the first owned line, once it is located.
        self._raw_batch = 0, b"", 0  # The current read's offset, stored bytes and `lines_before`.
        self._is_known_text = False
        self._decoding = self._encoding if has_plain_line_ends(self._encoding) else "utf-8"
        self._starts_mid_line = input_range.start > 0
        # These splits start at line boundaries.
        if options.lines_per_map and self._end is not None:
            self._starts_mid_line, self._end = False, self._end - 1

    def __iter__(self) -> Iterator[list[str]]:
        for text in self.iterate_text():
            # `splitlines` would also split at form feeds and other characters.
            lines = text.split("\n")
            if not lines[-1]:
                lines.pop()
            yield lines

    def iterate_offsets(self) -> Iterator[tuple[list[int], list[str]]]:
        """Yield batches of lines, each line with its byte offset in the decompressed file."""
        offsets: list[int] = []
        for lines in self:
            start, data, lines_before = self._raw_batch
            if offsets[:1] != [start]:  # Skipped lines divide one read into several batches.
                offsets = [start, *(start + match.end() for match in _LINE_END.finditer(data))]
            first = self.lines_before - lines_before
            yield offsets[first : first + len(lines)], lines

    def iterate_arrays(self) -> Iterator[Column]:
        return map(split_lines, self._iterate_utf8())

    def iterate_encoded(self) -> Iterator[tuple[bytes, int]]:
        """Yield batches of UTF-8 lines for a command, each with its line count."""
        return ((data, data.count(b"\n")) for data in self._iterate_utf8())

    def _iterate_utf8(self) -> Iterator[bytes]:
        """Yield batches of complete UTF-8 lines, each terminated by LF."""
        for data in self._iterate_batches():
            if not (self._encoding == "utf-8" and data.isascii()):
                data = self._decode_text(data).encode()
            yield data if data.endswith(b"\n") else data + b"\n"

    def iterate_text(self) -> Iterator[str]:
        """Yield batches of complete decoded lines, with line endings normalized to LF."""
        return map(self._decode_text, self._iterate_batches())

    def _iterate_batches(self) -> Iterator[bytes]:
        skip_count = None
        for data in map(normalize_line_endings, self._iterate_owned_lines()):
            if skip_count is None:
                skip_count = self._skip_lines - self._count_preceding_lines(self._skip_lines)
            while skip_count > 0 and data:
                *skipped, data = (data.removesuffix(b"\n") + b"\n").split(b"\n", skip_count)
                skip_count -= len(skipped)
                self.lines_before += len(skipped)
            if data and self.on_undecodable and self._find_decode_error(data):
                yield from self._iterate_decodable_runs(data)
            elif data:
                yield data
                self.lines_before += int(np.count_nonzero(np.frombuffer(data, np.uint8) == 10))

    def _iterate_decodable_runs(self, data: bytes) -> Iterator[bytes]:
        """Yield each run of consecutive lines as a batch, so that an index gives a line number."""
        assert self.on_undecodable
        run: list[bytes] = []
        for line in data.splitlines(keepends=True):
            if not (error := self._find_decode_error(line)):
                run.append(line)
                continue
            if run:
                yield b"".join(run)
                self.lines_before += len(run)
            replacement = self.on_undecodable(self.lines_before + 1, line.rstrip(b"\n"), error)
            run = [] if replacement is None else [replacement + b"\n"]
            self.lines_before += replacement is None
        if run:
            yield b"".join(run)
            self.lines_before += len(run)

    def _find_decode_error(self, data: bytes) -> UnicodeError | None:
        try:
            data.decode(self._decoding, self._errors)
        except UnicodeError as error:
            self._reject_binary_file()
            return error
        return None

    def replace_undecodable(self, data: bytes) -> bytes:
        """Return `data` with a placeholder for each undecodable sequence."""
        return data.decode(self._decoding, "replace").encode(self._decoding, "replace")

    def _decode_text(self, data: bytes, index: int | None = None) -> str:
        """Decode `data`. For a single record, `index` is its index in the current batch."""
        try:
            return data.decode(self._decoding, self._errors)
        except UnicodeError as error:
            # The first split also checks this, but may not have run yet.
            self._reject_binary_file()
            if index is None:
                index = data.count(b"\n", 0, getattr(error, "start", 0))
            raise describe_decode_error(
                self.describe_location(index), self._encoding, error
            ) from None

    def _reject_binary_file(self) -> None:
        if not self._is_known_text and has_plain_line_ends(self._encoding):
            with self._open_file() as file:
                chunks = decompress_file(self._label, file, get_codec(self._label), SIGNATURE_BYTES)
                reject_binary_file(self._label, next(chunks, b""), self._encoding)
        self._is_known_text = True

    def locate_line(self, file_index: int, line_number: int) -> Location:
        """Return the location of a `line_number` in this input range, without reading the file."""
        count_lines = self._count_preceding_lines if self._input_range.start else None
        return Location(file_index, self._label, self._unit, line_number, count_lines)

    def describe_location(self, index: int) -> str:
        """Return the file and line number of row `index` of the current batch.

        Call it only for errors, because it rereads the file up to this input range.
        """
        return self.describe_line(self.lines_before + index + 1)

    def describe_line(self, line_number: int) -> str:
        """Return the file and absolute line number for a `line_number` in this input range."""
        return f"{self._label}, {self._unit} {self._count_preceding_lines() + line_number}"

    def _count_preceding_lines(self, limit: float = math.inf) -> int:
        count, remaining_bytes, last_byte = 0, self._first_offset, b""
        if remaining_bytes and limit:
            with self._open_file() as file:
                while count < limit and (data := file.read(min(remaining_bytes, READ_BYTES))):
                    count += (
                        data.count(b"\n") + data.count(b"\r") - (last_byte + data).count(b"\r\n")
                    )
                    remaining_bytes, last_byte = remaining_bytes - len(data), data[-1:]
        return count

    def _iterate_owned_lines(self) -> Iterator[bytes]:
        position = self._input_range.start
        for data in align_to_lines(
            self._read_chunks(), lambda: self.describe_location(0), self._max_line_bytes
        ):
            start, position = position, position + len(data)
            first, last = 0, len(data)
            if start == 0 and data.startswith(codecs.BOM_UTF8):
                first = len(codecs.BOM_UTF8)
            elif start == self._input_range.start and self._starts_mid_line:
                first = _find_line_end(data, 0)
                self._first_offset = start + first
            if self._end is not None and position > self._end:
                last = _find_line_end(data, self._end - start)
            if first < last:
                raw_start = first if start else 0  # As in Hadoop, a BOM counts as part of line 1.
                self._raw_batch = start + raw_start, data[raw_start:last], self.lines_before
                yield data[first:last]
            if self._end is not None and position > self._end:
                return

    def _read_chunks(self) -> Iterator[bytes]:
        chunks = self._read_content()
        if not has_plain_line_ends(self._encoding):
            return self._transcode_to_utf8(chunks)
        if self._input_range.start > 0:
            return chunks
        start = b""
        while len(start) < SIGNATURE_BYTES and (data := next(chunks, b"")):
            start += data
        reject_binary_file(self._label, start, self._encoding)
        self._is_known_text = True
        return itertools.chain([start], chunks)

    def _read_content(self) -> Iterator[bytes]:
        with self._open_file() as file:
            if self._end is None:
                for data in decompress_file(
                    self._label, file, get_codec(self._label), self._read_bytes
                ):
                    self.position = file.tell()
                    yield data
                return
            file.seek(self.position)
            # Use small reads near the range's end: the next block may be on another worker.
            while data := file.read(min(self._read_bytes, abs(self._end - self.position) + 256)):
                self.position += len(data)
                yield data

    def _transcode_to_utf8(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        """Transcode `chunks`, such as UTF-16, to UTF-8. Undecodable input becomes invalid UTF-8."""
        decoder = codecs.getincrementaldecoder(self._encoding)(
            _MARK_ERRORS if self._errors == "strict" else self._errors
        )
        try:
            for data in chunks:
                if text := decoder.decode(data):
                    yield text.encode(errors="surrogatepass")
            if text := decoder.decode(b"", final=True):
                yield text.encode(errors="surrogatepass")
        except UnicodeError:
            raise self._make_byte_order_error() from None

    def _make_byte_order_error(self) -> NonRetryableJobError:
        return NonRetryableJobError(
            f"{self._label} does not start with the byte order mark that {self._encoding} "
            f"requires. Set `encoding: {self._encoding}-le` or `-be`."
        )


_MARK_ERRORS = "minimr-mark"
codecs.register_error(_MARK_ERRORS, lambda error: ("\ud800", getattr(error, "end", 0)))


def _find_line_end(data: bytes, offset: int) -> int:
    match = _LINE_END.search(data, offset)
    return match.end() if match else len(data)
