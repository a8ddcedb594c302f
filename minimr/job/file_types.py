"""Detects the codec and archive format of an input file from its extension, never its content."""

CODEC_EXTENSIONS = ("gz", "bz2", "zst", "xz", "deflate", "snappy", "lz4")
_TAR_ABBREVIATIONS = {"tgz": "gz", "tbz2": "bz2", "txz": "xz", "tzst": "zst"}


def get_codec(path: str) -> str | None:
    """Return the entry of CODEC_EXTENSIONS that `path` is compressed with, if any."""
    _, dot, extension = path.lower().rpartition(".")
    extension = _TAR_ABBREVIATIONS.get(extension, extension)
    return extension if dot and extension in CODEC_EXTENSIONS else None


def get_archive_format(path: str) -> str | None:
    """Return "zip", "tar" or None. A tar file may be compressed too."""
    extensions = path.lower().rpartition("/")[2].split(".")[1:]
    if extensions[-1:] == ["zip"]:
        return "zip"
    if get_codec(path) and extensions.pop() in _TAR_ABBREVIATIONS:
        return "tar"
    return "tar" if extensions[-1:] == ["tar"] else None
