"""Append-only JSON Lines logs that stay readable after a crash in the middle of a write."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from threading import Lock
from typing import Any, BinaryIO, override

from .errors import InputError
from .files import atomic_write, encode_json


class JsonlLog:
    """A file with one JSON value per line. A missing file is an empty log.

    A last line that a crash truncated is ignored when reading, and removed by the next append.

    Args:
        path: The log file.
        required_keys: Keys without which an entry is corrupt.
        skip_corrupt: Ignore corrupt lines, for a log whose entries can be recomputed.
        remedy: The last sentence of the error for a corrupt line.
    """

    def __init__(
        self,
        path: Path,
        *,
        required_keys: Set[str] = frozenset(),
        skip_corrupt: bool = False,
        remedy: str = "Correct or delete that line.",
    ) -> None:
        self.path = path
        self._required_keys = required_keys
        self._skip_corrupt = skip_corrupt
        self._remedy = remedy

    def read(self) -> Iterator[Any]:
        """Yield the entries in order. Raises InputError at a corrupt line."""
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                if (entry := self._parse_line(line, line_number)) is not None:
                    yield entry

    def append(self, entries: Iterable[Any], *, sync: bool = True) -> None:
        """Append `entries`, creating the file even if there are none. With `sync`, wait for the disk."""
        with self.open_appender() as append:
            append(entries, sync)

    @contextmanager
    def open_appender(self) -> Iterator[Callable[[Iterable[Any], bool], None]]:
        """Yield a function like `append` that keeps the file open. It is not thread-safe."""

        def append(entries: Iterable[Any], sync: bool) -> None:
            file.writelines(map(encode_json, entries))
            file.flush()
            if sync:
                os.fsync(file.fileno())

        with self.path.open("a+b") as file:
            self._repair_last_line(file)
            yield append

    def rewrite(self, entries: Iterable[Any]) -> None:
        """Atomically replace the log with `entries`, which may be read lazily from this log."""
        with atomic_write(self.path) as temporary, temporary.open("wb") as file:
            file.writelines(map(encode_json, entries))

    def _parse_line(self, line: bytes, line_number: int) -> Any:
        """Return the entry on `line`, or None if the line is to be ignored."""
        try:
            return self._parse(line)
        except (ValueError, RecursionError) as error:
            if self._skip_corrupt or line.isspace() or self._is_truncated(line):
                return None
            raise InputError(
                f"{self.path}, line {line_number} is damaged ({error}). {self._remedy}"
            ) from error

    def _parse(self, line: bytes) -> Any:
        entry = json.loads(line)
        if self._required_keys and not (isinstance(entry, dict) and entry.keys() >= self._required_keys):
            raise ValueError("a field is missing")
        return entry

    def _is_truncated(self, line: bytes) -> bool:
        """Return whether a crash could have left the unparsable `line`."""
        # With carriage returns as line ends, the whole file would count as one truncated line.
        return not line.endswith(b"\n") and b"\r" not in line

    def _repair_last_line(self, file: BinaryIO) -> None:
        """Remove a truncated last line, or terminate one that an editor saved without a newline."""
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) in (b"", b"\n"):
            return
        file.seek(0)
        last_line = file.read().rpartition(b"\n")[2]
        try:
            self._parse(last_line)
        except (ValueError, RecursionError):
            if self._is_truncated(last_line):
                file.truncate(file.tell() - len(last_line))
                return
        file.write(b"\n")


class SharedJsonlLog(JsonlLog):
    """A log of JSON objects that several processes append to and poll. Each entry has a format version."""

    _FORMAT = 1

    def __init__(self, path: Path) -> None:
        from filelock import FileLock

        super().__init__(path, required_keys={"format"})
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file_lock = FileLock(path.with_name(f".{path.name}.lock"))
        self._thread_lock = Lock()
        self._read_offset = 0
        self._read_line_count = 0

    @override
    def append(self, entries: Iterable[dict[str, Any]], *, sync: bool = True) -> None:
        versioned = [{"format": self._FORMAT, **entry} for entry in entries]
        with self._thread_lock, self._file_lock:
            super().append(versioned, sync=sync)

    def read_new(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the line number and entry of each line that any process has added since the last call.

        The file stays locked until the iterator is exhausted.
        """
        if not self.path.exists():
            return
        with self._thread_lock, self._file_lock, self.path.open("rb") as file:
            file.seek(self._read_offset)
            for line in file:
                line_number = self._read_line_count + 1
                entry = self._parse_line(line, line_number)
                if entry is not None:
                    if entry["format"] != self._FORMAT:
                        location = f"{self.path}, line {line_number}"
                        raise InputError(f"{location} is not in format {self._FORMAT}. Upgrade asr-atlas.")
                    yield line_number, entry
                elif not line.endswith(b"\n"):
                    return
                self._read_offset += len(line)
                self._read_line_count += line.count(b"\n")

    @override
    def _is_truncated(self, line: bytes) -> bool:
        # The path may be an unrelated file, so only a line that starts like an entry is removed.
        prefix = b'{"format"'
        return super()._is_truncated(line) and prefix.startswith(line.rstrip(b"\0")[: len(prefix)])
