"""Finding the files that a manifest names, also when it was written on another operating system."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath

from asr_atlas.audio.sources import AudioFile, AudioSource
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.utils.errors import InputError, Option, format_values

# Takes a column of paths, some row indices and a function that formats a row's location; returns their files.
Locator = Callable[[Sequence[str], Sequence[int], Callable[[int], str]], Sequence[AudioSource]]

_ESCAPE_SEQUENCES = str.maketrans({"\b": r"\b", "\t": r"\t", "\n": r"\n", "\f": r"\f", "\r": r"\r"})


class FileNotLocatedError(InputError):
    """Some `paths` name no file in `directory`. `row` is the index of the first, which is at `location`."""

    def __init__(self, location: str, row: int, paths: Sequence[str], directory: Path) -> None:
        problem = f"{location}: audio file not found: {format_values(paths, 3)} (looked in {directory})"
        super().__init__(f"{problem}. Correct the paths, or set ", Option("audio_folder"), ".")
        self.row, self.paths, self.directory = row, paths, directory


def restore_backslashes(path: str) -> str:
    r"""Return `path` as it was written: JSON reads the backslash of "clips\new.wav" as an escape."""
    return path if path.isprintable() else path.translate(_ESCAPE_SEQUENCES)


def build_audio_locator(options: ReadOptions, *directories: Path) -> Locator:
    """Return a locator for `options.audio_folder`, or else for `directories` and the working directory."""
    # NeMo's paths are relative to the working directory.
    return DirectoryLocator([options.audio_folder] if options.audio_folder else [*directories, Path.cwd()])


class DirectoryLocator:
    """A locator that searches `directories` in order, and raises FileNotLocatedError."""

    def __init__(self, directories: Sequence[Path]) -> None:
        self._directories = [directory.absolute() for directory in directories]
        self._index_directory = cache(_index_directory)

    def __call__(
        self, paths: Sequence[str], rows: Sequence[int], format_location: Callable[[int], str]
    ) -> list[AudioFile]:
        """Return the file that `paths` names for each of `rows`."""
        names = dict.fromkeys(paths[row] for row in rows)
        files = {name: AudioFile(path) for name in names if (path := self._find(name.strip()))}
        self._index_directory.cache_clear()
        if missing := [name for name in names if name not in files]:
            first_row = next(row for row in rows if paths[row] == missing[0])
            raise FileNotLocatedError(format_location(first_row), first_row, missing, self._directories[0])
        return [files[paths[row]] for row in rows]

    def _find(self, name: str) -> Path | str | None:
        """Return the file `name`, allowing for backslashes, letter case, Unicode form and a foreign drive."""
        for directory in self._directories:
            # Path is several times slower, and raises on overlong names.
            if os.path.isfile(path := os.path.join(directory, name.removeprefix("./"))):  # noqa: PTH113, PTH118
                return path
        foreign = PureWindowsPath(name)
        roots, suffixes = self._directories, [foreign.parts]
        if foreign.drive:
            # The drive is another machine's, so each suffix of the path is tried, longest first.
            suffixes = [foreign.parts[start:] for start in range(1, len(foreign.parts))]
        elif foreign.root:
            roots, suffixes = [Path("/")], [foreign.parts[1:]]
        candidates = (self._descend(root, parts) for parts in suffixes for root in roots)
        return next((path for path in candidates if path is not None and path.is_file()), None)

    def _descend(self, path: Path, parts: Sequence[str]) -> Path | None:
        """Return `path` joined with the entries that match `parts`, or None if one is absent or ambiguous."""
        for part in parts:
            names = [part] if part == ".." else self._index_directory(path).get(fold_path(part), [])
            if part not in names and len(names) != 1:
                return None
            path /= part if part in names else names[0]
        return path


def _index_directory(directory: Path) -> dict[str, list[str]]:
    """Return the entry names of `directory` by their `fold_path`."""
    index: dict[str, list[str]] = {}
    for entry in directory.iterdir() if directory.is_dir() else ():
        index.setdefault(fold_path(entry.name), []).append(entry.name)
    return index


def fold_path(path: str) -> str:
    """Return `path` in one letter case and Unicode form: Windows ignores case, and macOS stores NFD."""
    return unicodedata.normalize("NFC", path).casefold()
