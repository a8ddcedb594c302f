"""Diagnoses input files that are binary or have the wrong encoding."""

import re

from minimr.errors import NonRetryableJobError
from minimr.job.bad_records import SKIP_HINT

SIGNATURE_BYTES = 265
_RENAME = "Rename it to end in {}, since the extension selects the decompressor."
_EXPORT = "Save it as CSV, and set `format: csv`."
_CONVERT = "Convert it to text or Parquet first."
_SIGNATURES = [
    (rb"PAR1[\x15\x19]", "a Parquet file", "Set `format: parquet`."),
    (rb"SEQ[\x04-\x06]", "a Hadoop SequenceFile", _CONVERT),
    (rb"Obj\x01", "an Avro file", _CONVERT),
    (rb"SQLite format 3\0", "an SQLite database", _CONVERT),
    (rb"\xd0\xcf\x11\xe0\xa1\xb1", "an Excel or Word file", _EXPORT),
    (rb"PK\x03\x04", "a zip archive", _RENAME.format(".zip")),
    (rb"\x1f\x8b\x08", "a gzip file", _RENAME.format(".gz")),
    (rb"BZh[1-9]1AY&SY", "a bzip2 file", _RENAME.format(".bz2")),
    (rb"\xfd7zXZ\0", "an xz file", _RENAME.format(".xz")),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard file", _RENAME.format(".zst")),
    (rb".{257}ustar(\x0000|  \0)", "a tar archive", _RENAME.format(".tar")),
    (rb"7z\xbc\xaf\x27\x1c|Rar!\x1a\x07", "a 7z or RAR archive", "Unpack it first."),
    (rb"%PDF-\d\.\d", "a PDF file", "Extract its text first."),
    (rb"\x89PNG\r\n|\xff\xd8\xff[\xdb\xe0-\xef]", "an image", "Exclude it from `input`."),
]
_OFFICE_EXTENSIONS = {
    **dict.fromkeys(("xlsx", "xlsm", "ods"), ("a spreadsheet", _EXPORT)),
    **dict.fromkeys(("docx", "odt"), ("a word processor's document", "Save it as plain text.")),
}
_UTF16_START = re.compile(rb"\xff\xfe|\xfe\xff|([^\0]\0){3}|(\0[^\0]){3}")


def reject_binary_file(label: str, start: bytes, encoding: str) -> None:
    """Raise if `start`, the first SIGNATURE_BYTES of a file, is not text in an 8-bit encoding."""
    for signature, description, remedy in _SIGNATURES:
        if re.match(signature, start, re.DOTALL):
            if start.startswith(b"PK"):
                extension = label.lower().rpartition(".")[2]
                description, remedy = _OFFICE_EXTENSIONS.get(extension, (description, remedy))
            raise NonRetryableJobError(f"{label} is {description}, not text. {remedy}")
    if _UTF16_START.match(start):
        raise NonRetryableJobError(
            f"{label}, line 1 is not {encoding} text, but looks like UTF-16. Set "
            "`encoding: utf-16`, or save it as UTF-8."
        )


def describe_decode_error(
    location: str, encoding: str, error: UnicodeError, hint: str = SKIP_HINT
) -> NonRetryableJobError:
    data, start = getattr(error, "object", b""), getattr(error, "start", 0)
    excerpt = data[max(0, start - 20) : start + 20]
    message = (
        f"{location} is not {encoding} text, near {excerpt!r}. To read invalid bytes as U+FFFD, "
        "as Hadoop does, set `encoding_errors: replace`."
    )
    # Valid multi-byte sequences nearby show that the encoding is right.
    if encoding != "utf-8" or data.decode(errors="ignore").isascii():
        message += " If the whole file has another encoding, name it, as in `encoding: cp1252`."
    return NonRetryableJobError(f"{message} {hint}")
