"""References to a clip's encoded audio, which is fetched only when it is needed."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from asr_atlas.audio.waveform import AudioError
from asr_atlas.utils.hashing import get_file_cache_key

# The stem that a manifest lists in place of a private file name. Such a file is found by its checksum.
UNNAMED_FILE = "name-withheld"

# Consecutive rows of a column: each one's index, and a function that reads its audio (None if it has none).
type CellIterator = Iterator[tuple[int, Callable[[], Path | bytes | None]]]


class AudioSource(Protocol):
    """The audio of a clip. `str` gives its location."""

    def fetch(self) -> Path | bytes:
        """Return a local audio file, or the content of one."""

    def get_cache_key(self) -> str:
        """Return a cheap token that changes whenever the audio may have changed."""


@dataclass(frozen=True, slots=True)
class AudioFile:
    """A local file. Manifests give `path` as a string, which takes a third of the memory of a Path."""

    path: Path | str

    def fetch(self) -> Path:
        """Return the path."""
        return Path(self.path)

    def get_cache_key(self) -> str:
        """Return a token of the file's inode, size and times."""
        return get_file_cache_key(self.path)

    def __str__(self) -> str:
        return str(self.path)


@dataclass(frozen=True, slots=True)
class MissingAudio:
    """A file that a dataset lists by `name` and `sha256`, but does not contain."""

    name: str
    sha256: str

    def fetch(self) -> Path:
        """Raise AudioError."""
        raise AudioError("the dataset only lists this file; restore it from your copy of the corpus")

    def get_cache_key(self) -> str:
        """Return the checksum."""
        return self.sha256

    def __str__(self) -> str:
        return self.name


class AudioColumn:
    """A column of audio that is embedded in a dataset, and is cheapest to read in row order.

    `read_from(row)` yields the cells from `row` or an earlier one. `should_seek(current_row, row)` returns
    whether calling `read_from` again is faster than advancing its iterator from `current_row` to `row`.
    """

    def __init__(
        self,
        name: str,
        cache_key: str,
        read_from: Callable[[int], CellIterator],
        should_seek: Callable[[int, int], bool],
    ) -> None:
        self.name, self.cache_key = name, cache_key
        self._read_from, self._should_seek = read_from, should_seek
        self._cells: CellIterator | None = None
        self._row = -1
        self._lock = threading.Lock()

    def fetch(self, row: int) -> Path | bytes:
        """Return the audio of `row`, or raise AudioError if it has none. Thread-safe."""
        with self._lock:
            # Cleared first, so that an iterator that raises is not reused.
            cells, self._cells = self._cells, None
            if cells is None or row <= self._row or self._should_seek(self._row, row):
                cells = self._read_from(row)
            for index, read_cell in cells:
                if index == row:
                    self._row, self._cells = row, cells
                    if (content := read_cell()) is not None:
                        return content
                    break
        raise AudioError("the row has no audio")


@dataclass(frozen=True, slots=True)
class AudioCell:
    """The audio in one `row` of a `column`."""

    column: AudioColumn
    row: int

    def fetch(self) -> Path | bytes:
        """Return the row's audio."""
        return self.column.fetch(self.row)

    def get_cache_key(self) -> str:
        """Return the column's cache key with the row index."""
        return f"{self.column.cache_key}-{self.row:x}"

    def __str__(self) -> str:
        return f"{self.column.name}, row {self.row + 1}"
