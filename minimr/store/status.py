"""The metadata of a file or directory, as every `FileSystem` returns it."""

import operator
from dataclasses import dataclass, fields

from minimr.stubs.store_pb2 import InodeStatus


@dataclass(frozen=True, slots=True)
class FileStatus:
    """A snapshot of one path's metadata. A field that the file system lacks has its default."""

    path: str = ""  # Absolute, with `/` as the separator.
    id: int = 0  # Unchanged by a rename or an append, but not by an overwrite.
    is_directory: bool = False
    length: int = 0  # In bytes.
    replication: int = 0
    block_size: int = 0
    owner: str = ""
    group: str = ""
    mode: int = 0
    modified_ms: int = 0
    children: int = 0  # The number of entries in a directory.
    is_access_denied: bool = False  # True for a directory that the user may not list.

    @property
    def name(self) -> str:
        """The last component of `path`. Empty for the root directory."""
        return self.path.rpartition("/")[2]


_get_field_values = operator.attrgetter(*(field.name for field in fields(FileStatus)))


def decode_file_status(message: InodeStatus) -> FileStatus:
    return FileStatus(*_get_field_values(message))
