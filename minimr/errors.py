"""The exception hierarchy. Each message names the cause and, if there is one, the remedy.

An error crosses gRPC as its `code` and its arguments, so constructors take only strings. Codes are
part of the wire protocol: a class may be renamed, but its code must not change.
"""

import errno as errno_codes
from typing import ClassVar


class MinimrError(Exception):
    """The base class of every error that minimr raises deliberately."""

    code: ClassVar[str] = "unknown"


class InvalidArgumentError(MinimrError, ValueError):
    """A file, option or argument is invalid."""

    code = "invalid_argument"


class MasterUnreachableError(MinimrError):
    """The master does not respond, or rejects the caller's credentials."""

    code = "master_unreachable"


class RetryableError(MinimrError):
    """The request cannot be served yet. Callers retry it until their timeout."""

    code = "retryable"


class ClusterMismatchError(MinimrError):
    """A worker's data directory has a different cluster id than the master. The worker retries."""

    code = "cluster_mismatch"


class StorageUnavailableError(MinimrError):
    """The workers or disks that a read or write requires are unavailable."""

    code = "storage_unavailable"


class DataCorruptionError(MinimrError):
    """Stored or transferred data fails checksum verification."""

    code = "data_corruption"


class DiskFullError(MinimrError):
    """A worker has insufficient free disk space."""

    code = "disk_full"


class TaskError(MinimrError):
    """User code raised an exception. Another attempt may succeed."""

    code = "task_error"


class NonRetryableJobError(MinimrError):
    """The job's code or input is invalid, so every further attempt would fail too."""

    code = "non_retryable_job_error"


class JobFailed(MinimrError):
    """A job terminated without a result."""

    code = "job_failed"


class PermissionDeniedError(MinimrError, PermissionError):
    """The owner or mode of the target does not permit the operation."""

    code = "permission_denied"
    errno = errno_codes.EACCES


class QuotaExceededError(MinimrError):
    """The request would take a user above a quota or another limit of the account."""

    code = "quota_exceeded"


class PathError(MinimrError):
    """An operation on `path` failed. The message has the format of Hadoop's file shell."""

    code = "path_error"
    reason = "Input/output error"

    def __init__(self, path: str, detail: str = "") -> None:
        Exception.__init__(self, path, detail)
        self.path = path
        self.detail = detail

    def __str__(self) -> str:
        return f"`{self.path}': {self.reason}" + (f": {self.detail}" if self.detail else "")


class PathNotFoundError(PathError, FileNotFoundError):
    code = "path_not_found"
    errno = errno_codes.ENOENT
    reason = "No such file or directory"


class PathExistsError(PathError, FileExistsError):
    code = "path_exists"
    errno = errno_codes.EEXIST
    reason = "File exists"


class PathIsDirectoryError(PathError, IsADirectoryError):
    code = "path_is_directory"
    errno = errno_codes.EISDIR
    reason = "Is a directory"


class PathNotDirectoryError(PathError, NotADirectoryError):
    code = "path_not_directory"
    errno = errno_codes.ENOTDIR
    reason = "Is not a directory"


class DirectoryNotEmptyError(PathError, OSError):
    code = "directory_not_empty"
    errno = errno_codes.ENOTEMPTY
    reason = "Directory is not empty"


# A subclass in another module inherits a code, and is decoded as the class here that defines it.
ERROR_TYPES_BY_CODE: dict[str, type[MinimrError]] = {
    value.code: value
    for value in list(globals().values())
    if isinstance(value, type) and issubclass(value, MinimrError)
}
