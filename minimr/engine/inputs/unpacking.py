"""Lists the members of an archive, and unpacks any input file to a stream of bytes."""

import contextlib
import functools
import io
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from minimr.errors import NonRetryableJobError
from minimr.job.file_types import get_archive_format, get_codec
from minimr.job.outputs import is_hidden
from minimr.util.units import MIB

from .decompression import decompress_file, open_chunks, translate_decode_errors

_MAX_BUFFERED_MEMBER_BYTES = 8 * MIB  # A larger tar member is copied to a temporary file.


class Member(NamedTuple):
    """A file in an archive. `open` can be called repeatedly, until the next member is requested."""

    name: str
    length: int
    open: Callable[[], IO[bytes]]
    is_only_member: bool = False  # A zip with one member is treated as a compressed file.


def iterate_content(
    label: str, file: IO[bytes], read_bytes: int, codec: str | None = None
) -> Iterator[bytes]:
    """Yield the content of a file, or of each member of an archive. `codec` overrides detection."""
    if not get_archive_format(label):
        yield from decompress_file(label, file, codec or get_codec(label), read_bytes)
        return
    for member in iterate_members(label, file):
        with member.open() as content:
            yield from iterate_content(f"{label}/{member.name}", content, read_bytes)


def iterate_members(label: str, file: IO[bytes], scratch: Path | None = None) -> Iterator[Member]:
    """Yield the files in archive order. Hidden names are skipped, as in an input directory."""
    if not file.read(1):
        return
    file.seek(0)
    with translate_decode_errors(label):
        if get_archive_format(label) == "zip":
            yield from _iterate_zip(label, file)
        else:
            yield from _iterate_tar(label, file, scratch)


def _is_visible(name: str) -> bool:
    return not any(is_hidden(part) for part in name.split("/") if part not in (".", ".."))


class _ZipMemberFile(io.BufferedReader):
    """Adds the archive's name to the error for a corrupt member."""

    def __init__(self, member: Any, label: str) -> None:
        super().__init__(member)
        self._label = label

    def read(self, size: int | None = -1, /) -> bytes:
        with translate_decode_errors(self._label):
            return super().read(size)


def _iterate_zip(label: str, file: IO[bytes]) -> Iterator[Member]:
    archive = zipfile.ZipFile(file)

    def open_member(info: zipfile.ZipInfo) -> IO[bytes]:
        with translate_decode_errors(label):
            return cast(IO[bytes], _ZipMemberFile(archive.open(info), label))

    infos = [i for i in archive.infolist() if not i.is_dir() and "__MACOSX/" not in i.filename]
    for info in infos:
        if len(infos) == 1 or _is_visible(info.filename):
            opener = functools.partial(open_member, info)
            yield Member(info.filename, info.file_size, opener, is_only_member=len(infos) == 1)


class _StrictTarInfo(tarfile.TarInfo):
    """Raises for a corrupt header, which TarFile skips or treats as the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile, /) -> Any:
        try:
            return super().fromtarfile(archive)
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(f"{error} at byte {archive.offset}") from None


def _iterate_tar(label: str, file: IO[bytes], scratch: Path | None) -> Iterator[Member]:
    stream = open_chunks(decompress_file(label, file, get_codec(label), MIB))
    # `ignore_zeros` reads to the end, which covers concatenated archives and the codec's checksum.
    options: dict[str, Any] = {"tarinfo": _StrictTarInfo, "ignore_zeros": True, "stream": True}
    with tarfile.open(fileobj=stream, mode="r|", **options) as archive:
        for info in archive:
            name = posixpath.normpath(info.name).lstrip("/")
            if info.isdir() or not _is_visible(name):
                continue
            if not info.isfile():
                raise NonRetryableJobError(
                    f"{label} contains {name!r}, which is a link or a special file. Create the "
                    "archive with `tar --dereference --hard-dereference`, or unpack it."
                )
            with _buffer_member(archive.extractfile(info), info.size, scratch) as opener:
                yield Member(name.encode(errors="replace").decode(), info.size, opener)


@contextlib.contextmanager
def _buffer_member(
    content: Any, length: int, scratch: Path | None
) -> Iterator[Callable[[], IO[bytes]]]:
    """Make a member seekable, which a tar stream is not."""
    if length <= _MAX_BUFFERED_MEMBER_BYTES:
        yield functools.partial(io.BytesIO, content.read())
        return
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as directory:
        path = Path(directory, "member")
        with path.open("wb") as copy:
            shutil.copyfileobj(content, copy, MIB)
        yield lambda: path.open("rb")
