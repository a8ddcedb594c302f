"""`JobResult`: a finished job's files, grouped into outputs that each stream as one file."""

import functools
import io
import itertools
import re
import time
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any

from minimr.client.fs.copy import read_chunks
from minimr.client.fs.store import StoreFileSystem
from minimr.errors import InvalidArgumentError
from minimr.job import outputs
from minimr.job.file_types import CODEC_EXTENSIONS
from minimr.job.spec import JobSpec
from minimr.store.status import FileStatus, decode_file_status
from minimr.stubs import jobs_pb2
from minimr.util.units import KIB

from .results import is_sequence_file, join_parts
from .status import JobStatus

_MAX_PREFIX_PARTS, _MAX_PREFIX_BYTES = 50, 256 * KIB
# zlib's readers, except Hadoop's, silently stop after the first of several concatenated streams.
_CONCATENABLE_CODECS = "|".join(codec for codec in CODEC_EXTENSIONS if codec != "deflate")
# The extensions of Java parts that are valid when concatenated. Avro, ORC and Parquet are not.
_JAVA_TEXT_EXTENSION = re.compile(rf"(\.(txt|tsv|jsonl))?(\.({_CONCATENABLE_CODECS}))?")


@dataclass(frozen=True)
class Output:
    """The main output of a job, or a named one."""

    name: str  # Empty for the main output.
    part_names: list[str]
    length: int  # The total bytes of the parts.
    is_mergeable: bool  # False for several Java parts that cannot be concatenated.

    def require_mergeable(self) -> None:
        if not self.is_mergeable:
            raise InvalidArgumentError(
                f"Parts such as {self.part_names[0]} have a format that minimr cannot merge. Use "
                "the ZIP archive, or read them separately with `parts`."
            )


class JobResult:
    """The files of a job that succeeded, as they were when this object was created.

    Attributes:
        files: By the names of minimr/job/outputs.py.
        outputs: By name. An output without parts is omitted.
        is_modified: Whether parts were added, deleted or replaced after the job ended.
    """

    def __init__(
        self,
        fs: StoreFileSystem,
        message: jobs_pb2.JobStatus,
        get_csv_schema: Callable[[str], bytes],
    ) -> None:
        JobStatus.from_message(message).raise_unless_succeeded()
        if message.is_released:
            raise InvalidArgumentError(
                f"{message.id} has no output directory, and its result has been released."
            )
        self._fs = fs
        self._message = message
        self._spec = JobSpec.decode(message.spec)
        self._get_csv_schema = get_csv_schema
        self.files: dict[str, FileStatus] = {
            entry.path.removeprefix(f"{message.output}/"): entry
            for entry in (fs.ls(message.output, recursive=True) if message.output else ())
            if not entry.is_directory
        } | {file.path: decode_file_status(file) for file in message.result}
        digest = outputs.compute_digest((name, f.id, f.length) for name, f in self.files.items())
        self.is_modified = message.output_digest not in (b"", digest)  # Earlier releases had none.

    @functools.cached_property
    def outputs(self) -> dict[str, Output]:
        parts_by_output: dict[str, dict[str, str]] = {}
        # By length first, so that part 100000 follows part 99999.
        for name in sorted(self.files, key=lambda name: (len(name), name)):
            if parsed := outputs.parse_part_name(name):
                parts_by_output.setdefault(parsed[0], {})[name] = parsed[1]
        return {
            name: Output(
                name=name,
                part_names=list(extensions),
                length=sum(self.files[part].length for part in extensions),
                is_mergeable=self._is_mergeable(list(extensions.values())),
            )
            for name, extensions in sorted(parts_by_output.items())
        }

    def _is_mergeable(self, extensions: list[str]) -> bool:
        if not self._spec.jar or len(extensions) == 1:
            return True
        return len(set(extensions)) == 1 and bool(_JAVA_TEXT_EXTENSION.fullmatch(extensions[0]))

    def open_file(self, name: str) -> IO[bytes]:
        file = self.files[name]
        return self._fs.blocks.open_file(file.id, file.length, file.path)

    def describe_modification(self) -> str:
        return (
            f"Parts in {self._message.output} were added, deleted or replaced after "
            f"{self._message.id} ended, so it no longer holds that job's output."
        )

    def _require_unmodified(self) -> None:
        if self.is_modified:
            raise InvalidArgumentError(f"{self.describe_modification()} Read its files instead.")

    def _require_readable(self, names: list[str]) -> None:
        """Raise before the first chunk, because a download cannot report a later error's cause."""
        for file in (self.files[name] for name in names):
            self._fs.blocks.check_range(file.id, 0, file.length, file.path)

    def _find_output(self, name: str) -> Output:
        self._require_unmodified()
        if name not in self.outputs:
            raise InvalidArgumentError(f"{self._message.id} has no parts for the output {name!r}.")
        self.outputs[name].require_mergeable()
        return self.outputs[name]

    def build_file_name(self, name: str = "") -> str:
        """Return a name for the file of `iterate_output`, with the extensions of its format."""
        first_part = self._find_output(name).part_names[0]
        _, extension = outputs.parse_part_name(first_part) or ("", "")
        output_format = self._spec.all_steps[-1].output_format
        if self._spec.jar and is_sequence_file(self.open_file(first_part)):
            extension = ".seq"
        elif not extension or extension[1:] in CODEC_EXTENSIONS:
            extension = f".{'txt' if output_format == 'text' else output_format}{extension}"
        return "-".join(filter(None, [self._message.id, *name.split("/")])) + extension

    def iterate_output(self, name: str = "") -> Iterator[bytes]:
        """Yield the parts of the output `name` as the chunks of one valid file of their format.

        Raises:
            InvalidArgumentError: `is_modified` is true, or the output is absent or not mergeable.
            StorageUnavailableError: A block has no live replica.
        """
        part_names = self._find_output(name).part_names
        self._require_readable(part_names)
        return self._merge_parts(name, part_names)

    def open_prefix(self, name: str = "") -> tuple[IO[bytes], bool]:
        """Return a valid, seekable file of an output's first parts, and whether it has them all."""
        part_names = [
            part for part in self._find_output(name).part_names if self.files[part].length
        ]
        totals = itertools.accumulate(self.files[p].length for p in part_names[:_MAX_PREFIX_PARTS])
        part_count = sum(total <= _MAX_PREFIX_BYTES for total in totals)
        if part_names and not part_count:
            return self.open_file(part_names[0]), len(part_names) == 1
        content = b"".join(self._merge_parts(name, part_names[:part_count]))
        return io.BytesIO(content), part_count == len(part_names)

    def _merge_parts(self, name: str, part_names: list[str]) -> Iterator[bytes]:
        return join_parts(
            self._spec,
            lambda: ((part, self.open_file(part)) for part in part_names),
            lambda: self._get_csv_schema(name),
        )

    def list_archive_names(self) -> list[str]:
        """Return the names of the files in `iterate_archive`."""
        return [name for name in self.files if not name.startswith(f"{outputs.PAIRS_DIRECTORY}/")]

    def iterate_archive(self) -> Iterator[bytes]:
        """Yield the chunks of a ZIP archive of all files, unmerged. Raise if `is_modified`."""
        self._require_unmodified()
        self._require_readable(self.list_archive_names())
        stream = _ChunkStream()
        # Not a context manager, which would complete the archive after an error.
        archive = zipfile.ZipFile(stream, "w")
        for name in self.list_archive_names():
            modified_at = time.localtime(self._message.ended_ms // 1000)[:6]
            member = zipfile.ZipInfo(f"{self._message.id}/{name}", modified_at)
            member.file_size = self.files[name].length  # Selects ZIP64 if necessary.
            with archive.open(member, "w") as target:
                for data in read_chunks(self.open_file(name)):
                    target.write(data)
                    yield stream.take_data()
        archive.close()
        yield stream.take_data()


class _ChunkStream(io.RawIOBase):
    """An unseekable file that holds what was written until `take_data`."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(self._chunks[-1])

    def take_data(self) -> bytes:
        data, self._chunks = b"".join(self._chunks), []
        return data
