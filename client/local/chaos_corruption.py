"""`minimr chaos corrupt`: flips bytes in a worker's files, without losing data."""

import contextlib
import filecmp
import os
import random
from collections.abc import Container, Iterable
from pathlib import Path

from .chaos_targets import Target

type _FileVersion = tuple[int, int] | None  # The inode and the modification time, if it exists.


class FileCorrupter:
    def __init__(self, rng: random.Random) -> None:
        self.preferred_block_ids: Container[str] = ()  # Selected before any other block.
        self._random = rng
        self._corrupted_versions: dict[Path, _FileVersion] = {}

    def corrupt_files(self, target: Target, workers: Iterable[Target]) -> bool:
        """Corrupt the map outputs of `target` and one replica. Return False if it has neither."""
        assert target.directory
        other_directories = [w.directory for w in workers if w.directory and w is not target]
        blocks = target.list_block_files()
        self._random.shuffle(blocks)
        blocks.sort(key=lambda block: block.name not in self.preferred_block_ids)
        # Corrupt only a replica that has an identical replica elsewhere, so no data is lost.
        redundant_replicas = (
            block
            for block in blocks
            if any(
                _has_same_content(block, other / "blocks" / block.name)
                for other in other_directories
            )
        )
        file_count = sum(map(self._flip_random_byte, target.directory.glob("jobs/*/*.out")))
        if (replica := next(redundant_replicas, None)) and self._flip_random_byte(replica):
            self._corrupted_versions[replica] = _get_file_version(replica)
            file_count += 1
        return file_count > 0

    def list_corrupt_block_ids(self, target: Target) -> set[str]:
        """Return the blocks that this object has corrupted on `target`, and that still are."""
        return {
            path.name
            for path, version in self._corrupted_versions.copy().items()
            if path.parent.parent == target.directory
            and version
            and version == _get_file_version(path)
        }

    def _flip_random_byte(self, path: Path) -> bool:
        with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
            if size := file.seek(0, os.SEEK_END):
                position = file.seek(self._random.randrange(size))
                byte = file.read(1)[0]
                file.seek(position)
                return bool(file.write(bytes([byte ^ self._random.randrange(1, 256)])))
        return False


def _get_file_version(path: Path) -> _FileVersion:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


def _has_same_content(first: Path, second: Path) -> bool:
    try:
        return filecmp.cmp(first, second, shallow=False)
    except FileNotFoundError:
        return False
