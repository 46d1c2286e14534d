"""The log of a system's dependencies in a run's directory, which is checked before the run resumes."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from asr_atlas.systems.dependencies import files
from asr_atlas.utils.hashing import compute_digest, get_file_cache_key
from asr_atlas.utils.jsonl import JsonlLog
from asr_atlas.utils.redaction import redact_secrets
from asr_atlas.utils.timing import ThreadTimer

DEPENDENCIES_FILE = "dependencies.jsonl"
TRANSLATOR_DEPENDENCIES_FILE = "translator-dependencies.jsonl"

_WORKING_DIRECTORY, _HOME, _ABSOLUTE, _ENVIRONMENT = "working directory", "home", "absolute", "environment"
# The kernel's file timestamps come from a clock that lags by up to one tick.
_CLOCK_TICK_NS = 10_000_000


@dataclass
class Accesses:
    """What a system accessed while it was loaded or called. A relative path is in the working directory."""

    read: set[Path] = field(default_factory=set)
    written: set[Path] = field(default_factory=set)
    assigned_variables: set[str] = field(default_factory=set)


class _Entry(NamedTuple):
    """One line of the log: a file relative to a root directory, or an environment variable."""

    root: str
    name: str
    # None for a file that was missing, or a variable that was not set.
    digest: str | None = None
    cache_key: str | None = None
    # True if the system writes the file (a log or a cache) or sets the variable. It is then not compared.
    is_output: bool = False


class DependencyLog:
    """Records the content hash of each file when a system first reads it.

    Args:
        file_name: The name of the log in a run's directory.
        roots: Directories that the system's name identifies, such as that of its script. Paths are stored
            relative to them, so that a project can be moved.
        entry_files: The files that the system's revision covers.
        is_revision_declared: Whether the revision is the user's label, and not a hash.
    """

    def __init__(
        self,
        file_name: str,
        roots: Mapping[str, Path] | None = None,
        entry_files: Sequence[Path] = (),
        *,
        is_revision_declared: bool = False,
    ) -> None:
        self.file_name, self.is_revision_declared = file_name, is_revision_declared
        self._working_directory, self._environment = Path.cwd(), dict(os.environ)
        self.entry_files = [self._working_directory / path for path in entry_files]
        # Tracers add the time that they spend on this log.
        self.timer = ThreadTimer()
        absolute = {name: Path(os.path.abspath(root)) for name, root in (roots or {}).items()}  # noqa: PTH100
        # In order of precedence: the most specific root first.
        self._roots = dict(sorted(absolute.items(), key=lambda item: -len(item[1].parts)))
        self._roots[_HOME] = Path.home()
        self._entries: dict[tuple[str, str], _Entry] = {}
        self._unsaved: list[_Entry] = []
        self._read_paths: set[Path] = set()
        self._log: JsonlLog | None = None
        self._lock = Lock()

    def get_path(self, name: str, directory: Path) -> Path:
        """Return the path for `Accesses` of a file that was opened as `name` from `directory`."""
        return Path(name) if directory == self._working_directory else directory / name

    def attach(self, run_directory: Path, *, is_reused: bool = True) -> None:
        """Save entries to the log in `run_directory` from now on, including those recorded so far.

        Pass `is_reused=False` if the run's transcripts were discarded. Its stored entries are then deleted.
        """
        with self._lock:
            self._log = JsonlLog(run_directory / self.file_name)
            if not is_reused:
                self._log.path.unlink(missing_ok=True)
            recorded, self._entries, self._unsaved = self._entries, _read_entries(self._log.path), []
            for entry in recorded.values():
                self._add_entry(entry)

    def add(self, accesses: Accesses, call_started_ns: int | None = None) -> None:
        """Record and save `accesses`. A file that changed after `call_started_ns` is that call's output."""
        with self._lock:
            for path in accesses.written:
                self._add_file(path, is_output=True)
            for path in accesses.read - self._read_paths:
                self._read_paths.add(path)
                is_output = call_started_ns is not None and self._was_written(path, call_started_ns)
                self._add_file(path, is_output=is_output)
            for name in accesses.assigned_variables:
                self._add_entry(_Entry(_ENVIRONMENT, name, is_output=True))
            self.save()

    def add_changed_outputs(self) -> None:
        """Record as outputs the files, other than configuration, that native code changed during the run."""
        paths = (path for path in self._read_paths if not files.is_input_type(path))
        entries = {path: self._entries.get(self._get_key(path)) for path in paths}
        if changed := {path for path, entry in entries.items() if entry and self._has_changed(entry)}:
            self.add(Accesses(written=changed))

    def save(self) -> None:
        """Append the new entries to the attached log, which is created even if there are none."""
        if self._log and (self._unsaved or not self._log.path.exists()):
            self._log.append((entry._asdict() for entry in self._unsaved), sync=False)
            self._unsaved = []

    def find_changes(self, run_directory: Path) -> list[str]:
        """Return the names of the files and model variables that differ from the log in `run_directory`."""
        entries = _read_entries(run_directory / self.file_name).values()
        changed = filter(self._has_changed, entries)
        return sorted({_format_entry(entry) for entry in changed if self._affects_model(entry, entries)})

    def find_changed_variables(self) -> list[str]:
        """Return the names of all environment variables that differ from the attached log."""
        variables = (entry for entry in self._entries.values() if entry.root == _ENVIRONMENT)
        return sorted(entry.name for entry in variables if self._has_changed(entry))

    def find_modified_since(self, timestamp: float, *, include_entry_files: bool) -> list[str]:
        """Return the names of the recorded files whose status changed after the POSIX `timestamp`."""
        entry_files = {path.resolve() for path in self.entry_files}
        inputs = (entry for entry in self._entries.values() if entry.digest and entry.root != _ENVIRONMENT)
        paths = {path for path in map(self._resolve, inputs) if path.resolve() not in entry_files}
        if include_entry_files:
            paths |= entry_files
        return sorted({path.name for path in paths if not path.exists() or path.stat().st_ctime > timestamp})

    def _add_file(self, path: Path, *, is_output: bool) -> None:
        absolute, (root, name) = self._working_directory / path, self._get_key(path)
        if files.is_ignored_file(absolute, None if root in (_HOME, _ABSOLUTE) else Path(name)):
            return
        if not os.path.isfile(absolute):  # noqa: PTH113 - `Path.is_file` raises for some invalid names
            if path.suffix in files.CONFIG_SUFFIXES and os.path.isdir(absolute.parent):  # noqa: PTH112
                self._add_entry(_Entry(root, name, is_output=is_output))
        elif is_output:
            self._add_entry(_Entry(root, name, is_output=True))
        elif (root, name) not in self._entries:
            self._add_entry(_Entry(root, name, files.compute_file_digest(absolute), _get_cache_key(absolute)))
            if path.suffix in files.SCRIPT_SUFFIXES:
                for variable in files.find_variable_names(absolute):
                    digest = _compute_variable_digest(variable, self._environment.get(variable))
                    self._add_entry(_Entry(_ENVIRONMENT, variable, digest))

    def _add_entry(self, entry: _Entry) -> None:
        """Keep the first entry for a name, unless a later one shows that it is an output."""
        known = self._entries.get((entry.root, entry.name))
        if known is None or (entry.is_output and not known.is_output):
            self._entries[entry.root, entry.name] = entry
            self._unsaved.append(entry)

    def _was_written(self, path: Path, started_ns: int) -> bool:
        # A configuration file may have been saved just before the call, within the clock's tolerance.
        tolerance_ns = 0 if files.is_input_type(path) else _CLOCK_TICK_NS
        with suppress(OSError):
            return (self._working_directory / path).stat().st_ctime_ns > started_ns - tolerance_ns
        return False

    def _get_key(self, path: Path) -> tuple[str, str]:
        path = Path(os.path.normpath(path))
        if not path.is_absolute():
            return _WORKING_DIRECTORY, str(path)
        for name, root in self._roots.items():
            if root != root.parent and path.is_relative_to(root):
                return name, str(path.relative_to(root))
        return _ABSOLUTE, str(path)

    def _resolve(self, entry: _Entry) -> Path:
        return self._roots.get(entry.root, self._working_directory) / entry.name

    def _has_changed(self, entry: _Entry) -> bool:
        if entry.is_output:
            return False
        if entry.root == _ENVIRONMENT:
            return _compute_variable_digest(entry.name, self._environment.get(entry.name)) != entry.digest
        path = self._resolve(entry)
        is_untouched = entry.cache_key is not None and entry.cache_key == _get_cache_key(path)
        return not is_untouched and files.compute_file_digest(path) != entry.digest

    def _affects_model(self, entry: _Entry, entries: Iterable[_Entry]) -> bool:
        """Return whether `entry` is a file, or a variable that selects a setting or a file in `entries`."""
        value = self._environment.get(entry.name)
        if entry.root != _ENVIRONMENT or files.is_model_variable(entry.name, value):
            return True
        # The variable's earlier value may have been part of a path, as in f"configs/{variant}.json".
        paths = (Path(other.name) for other in entries if other.root != _ENVIRONMENT and not other.is_output)
        parts = {part for path in paths for part in (*path.parts, path.stem, str(path))}
        return any(_compute_variable_digest(entry.name, part) == entry.digest for part in parts)


def _compute_variable_digest(name: str, value: str | None) -> str | None:
    return None if value is None else compute_digest(os.fsencode(redact_secrets(f"{name}={value}")))


def _get_cache_key(path: Path) -> str | None:
    with suppress(OSError):
        return get_file_cache_key(path)
    return None


def _format_entry(entry: _Entry) -> str:
    if entry.root == _ENVIRONMENT:
        return f"${entry.name}"
    return Path(entry.name).name if entry.root in (_HOME, _ABSOLUTE) else entry.name


def _read_entries(path: Path) -> dict[tuple[str, str], _Entry]:
    """Return the last entry for each root and name in the log at `path`."""
    # A line is saved before the transcripts that depend on it, so a truncated line can be skipped.
    lines = JsonlLog(path, required_keys=set(_Entry._fields), skip_corrupt=True).read()
    return {(line["root"], line["name"]): _Entry._make(line[key] for key in _Entry._fields) for line in lines}
