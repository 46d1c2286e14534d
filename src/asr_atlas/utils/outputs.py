"""Writing into a user's directory without replacing files that asr-atlas did not write, or that were edited.

Each output directory has a manifest of the files written there, by relative name and SHA-256. New hashes are
recorded before the files move, so a process that is killed at any point leaves only files that it recognizes.
"""

import json
import logging
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

from filelock import FileLock
from pydantic import AfterValidator, BaseModel

from .errors import InputError, MessagePart, Option, format_values
from .files import sync_file
from .hashing import compute_sha256

logger = logging.getLogger(__name__)

STATE_DIRECTORY = ".asr-atlas"
MANIFEST = f"{STATE_DIRECTORY}/files.json"

# Copying a directory gives its files slightly different modification times, in any order.
_MTIME_TOLERANCE_SECONDS = 1.0
_DEFAULT_OPTION = Option("out")
_DEFAULT_REMEDY = ("set ", Option("overwrite", True), " to replace those files")


class OverwriteError(InputError):
    """Writing the output would destroy a file of the user's. Nothing has been changed."""


def _validate_name(name: str) -> str:
    if Path(name).anchor or ".." in Path(name).parts:
        raise ValueError(f"{name!r} is outside the output directory")
    return name


type _Name = Annotated[str, AfterValidator(_validate_name)]


class _Manifest(BaseModel):
    format_version: Literal[1] = 1
    # The hash of each file as of the last finished commit.
    files: dict[_Name, str] = {}
    sizes: dict[_Name, int] = {}
    # Further hashes that a file may have, from commits that started but did not finish.
    pending: dict[_Name, list[str]] = {}

    def get_hashes(self, name: str) -> list[str]:
        return [*self.pending.get(name, ()), *([self.files[name]] if name in self.files else [])]

    def add_pending(self, name: str, sha256: str) -> None:
        if sha256 not in self.get_hashes(name):
            self.pending.setdefault(name, []).append(sha256)

    def remove(self, name: str) -> None:
        for entries in (self.files, self.sizes, self.pending):
            entries.pop(name, None)


class OutputDirectory:
    """A directory in which a command replaces or deletes only its own, unedited files.

    Args:
        root: The directory. File names are POSIX paths relative to it.
        overwrite: Also replace other files, except `inputs` and files behind a symbolic link.
        inputs: The files that the command reads.
        is_legacy_output: Recognizes an unrecorded file that a version without manifests wrote.
        marker_names: If the manifest lists one of these already, no file is a legacy output.
        option: The option that sets `root`, for error messages.
        remedy: The alternative to choosing another `root`, for error messages.
    """

    def __init__(
        self,
        root: Path,
        *,
        overwrite: bool = False,
        inputs: Iterable[Path] = (),
        is_legacy_output: Callable[[str], bool] = lambda name: False,
        marker_names: Iterable[str] = (),
        option: Option = _DEFAULT_OPTION,
        remedy: Sequence[MessagePart] = _DEFAULT_REMEDY,
    ) -> None:
        self.root = root
        self.overwrite = overwrite
        self._inputs = inputs
        self._is_legacy_output = is_legacy_output
        self._option = option
        self._remedy = remedy
        self._manifest = self._read_manifest()
        self._may_be_legacy = not any(map(self._manifest.get_hashes, marker_names))
        self._disposable: set[str] = set()
        self._hashes: dict[tuple[int, ...], str] = {}
        self._lock = FileLock(root / STATE_DIRECTORY / "lock")

    @property
    def recorded_names(self) -> list[str]:
        """The names in the manifest, whether or not the files still exist or were edited."""
        return sorted(self._manifest.files.keys() | self._manifest.pending.keys())

    @property
    def uncommitted_names(self) -> set[str]:
        """The names that only an interrupted commit recorded."""
        return self._manifest.pending.keys() - self._manifest.files.keys()

    def get_recorded_hashes(self, name: str) -> list[str]:
        """Return each SHA-256 that `name` may have: one, several after an interrupted commit, or none."""
        return self._manifest.get_hashes(name)

    def get_recorded_size(self, name: str) -> int | None:
        """Return the size in bytes that `name` had after the last finished commit, or None."""
        return self._manifest.sizes.get(name)

    def is_owned(self, name: str) -> bool:
        """Return whether `name` is a regular file that asr-atlas wrote and that has not been edited since."""
        path = self.root / name
        if path.is_symlink() or not path.is_file():
            return False
        if name in self._disposable:
            return True
        if hashes := self._manifest.get_hashes(name):
            return self._get_hash(path) in hashes
        return self._may_be_legacy and self._is_legacy_output(name)

    def mark_disposable(self, names: Iterable[str]) -> None:
        """Treat `names` as owned whatever their content, because they are corrupt or their edits are kept."""
        self._disposable.update(names)

    def validate(self, names: Iterable[str]) -> None:
        """Raise `OverwriteError` unless each of `names` may be written or deleted. Changes nothing.

        `commit` validates too; call this before slow work, so that the error comes at once.
        """
        blocking_paths = dict.fromkeys(filter(None, map(self._find_blocking_path, names)))
        problems: dict[str, list[str]] = {}
        is_permanent = False
        for path in blocking_paths:
            name = path.relative_to(self.root).as_posix()
            if problem := self._describe_permanent_conflict(path, name):
                is_permanent = True
            elif self.overwrite or self.is_owned(name):
                continue
            elif self._manifest.get_hashes(name):
                problem = "edited since asr-atlas wrote it"
            else:
                problem = "not written by asr-atlas"
            problems.setdefault(problem, []).append(name)
        if problems:
            details = "; ".join(f"{format_values(names)} ({problem})" for problem, names in problems.items())
            remedy = ["move those files"] if is_permanent else self._remedy
            message = f"Writing to {self.root} would replace or delete {details}. Use another "
            raise OverwriteError(message, self._option, ", or ", *remedy, ".")

    def validate_files(self, files: Mapping[str, Path]) -> None:
        """Call `validate` for each name in `files` whose content differs from that of its staged path."""
        existing = {name: path for name, path in files.items() if self._find_blocking_path(name)}
        self.validate(
            name for name, path in existing.items() if not self._has_hash(name, self._get_hash(path))
        )

    @contextmanager
    def stage(self, *, remove: Iterable[str] = (), last: Collection[str] = ()) -> Iterator[Path]:
        """Yield an empty directory, whose files are passed to `commit` if the block raises no exception."""
        with self._acquire_lock():
            staging = self.root / STATE_DIRECTORY / "staging"
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                yield staging
                self.commit({name: staging / name for name in list_files(staging)}, remove=remove, last=last)
            finally:
                shutil.rmtree(staging)

    def commit(
        self,
        files: Mapping[str, Path],
        *,
        remove: Iterable[str] = (),
        last: Collection[str] = (),
        placeholders: Mapping[str, Path] | None = None,
    ) -> None:
        """Move each staged path of `files` to its name, and delete the other names in `remove`.

        Everything is validated before anything changes. A file that already has the new content is left as
        it is, whoever wrote it. The names in `last` mark the output as complete: they are deleted before
        any other file changes, and written after all others. If such a name is in `placeholders`, that
        staged file replaces it meanwhile.
        """
        with self._acquire_lock():
            hashes = {name: self._get_hash(path) for name, path in files.items()}
            changed = [name for name in files if not self._has_hash(name, hashes[name])]
            removed = [name for name in remove if name not in files]
            self.validate([*changed, *removed])
            markers = [name for name in last if name in files and (changed or removed)]
            placeholders = {name: path for name, path in (placeholders or {}).items() if name in markers}

            for name in [*files, *removed]:
                # After a kill, only the manifest can show that a legacy or identical file is owned.
                if self.is_owned(name) or (name in files and self._has_hash(name, hashes[name])):
                    self._manifest.files[name] = self._get_hash(self.root / name)
            for name, sha256 in hashes.items():
                self._manifest.add_pending(name, sha256)
            for name, path in placeholders.items():
                self._manifest.add_pending(name, compute_sha256(path))
            self._write_manifest()

            for name, path in placeholders.items():
                self._move(path, name)
            for name in [*(name for name in markers if name not in placeholders), *removed]:
                self._delete(name)
            for name in [*(name for name in changed if name not in markers), *markers]:
                self._move(files[name], name)

            for name in [*files, *removed]:
                self._manifest.remove(name)
            self._manifest.files.update(hashes)
            self._manifest.sizes.update({name: (self.root / name).stat().st_size for name in files})
            self._write_manifest()

    @contextmanager
    def _acquire_lock(self) -> Iterator[None]:
        """Serialize the commands that share `root`. Reentrant."""
        state = self.root / STATE_DIRECTORY
        state.mkdir(parents=True, exist_ok=True)
        try:
            with self._lock:
                self._manifest = self._read_manifest()
                yield
        finally:
            # A command that wrote nothing leaves no state directory.
            if not self._lock.is_locked and not (self.root / MANIFEST).exists():
                with suppress(OSError):
                    Path(self._lock.lock_file).unlink(missing_ok=True)
                    state.rmdir()

    def _read_manifest(self) -> _Manifest:
        path = self.root / MANIFEST
        if not path.is_file():
            return _Manifest()
        try:
            return _Manifest.model_validate(json.loads(path.read_bytes()))
        except ValueError:
            logger.warning("%s is damaged, so the files that it listed are treated as yours.", path)
            return _Manifest()

    def _write_manifest(self) -> None:
        temporary = (self.root / MANIFEST).with_suffix(".partial")
        temporary.write_text(json.dumps(self._manifest.model_dump(), indent=2, sort_keys=True), "ascii")
        sync_file(temporary)
        temporary.replace(self.root / MANIFEST)

    def _get_hash(self, path: Path) -> str:
        """Return the SHA-256 of `path`, which is read again only if it has changed."""
        status = path.stat()
        cache_key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if cache_key not in self._hashes:
            self._hashes[cache_key] = compute_sha256(path)
        return self._hashes[cache_key]

    def _has_hash(self, name: str, sha256: str) -> bool:
        path = self.root / name
        return not path.is_symlink() and path.is_file() and self._get_hash(path) == sha256

    def _get_parents(self, name: str) -> list[Path]:
        """Return the directories between `root` and `name`, innermost first."""
        return [self.root / parent for parent in PurePosixPath(name).parents[:-1]]

    def _find_blocking_path(self, name: str) -> Path | None:
        """Return what writing `name` would replace: the file itself, or a parent that is not a directory."""
        for parent in self._get_parents(name):
            if os.path.lexists(parent) and not parent.is_dir():
                return parent
        return self.root / name if os.path.lexists(self.root / name) else None

    @cached_property
    def _input_paths(self) -> set[Path]:
        """The inputs' directory entries, and the targets of those that are symbolic links."""
        return {entry for path in self._inputs for entry in (path.resolve(), _resolve_parent(path))}

    def _describe_permanent_conflict(self, path: Path, name: str) -> str | None:
        """Return why not even `overwrite` permits replacing `path`, or None."""
        if path.is_dir() and not path.is_symlink():
            return "a directory"
        if _resolve_parent(path) in self._input_paths:
            return "an input of this command"
        if any(parent.is_symlink() for parent in self._get_parents(name)) and not self.is_owned(name):
            return "a file of yours behind a symbolic link"
        return None

    def _delete(self, name: str) -> None:
        if os.path.lexists(self.root / name):
            (self.root / name).unlink()
            with suppress(OSError):
                for parent in self._get_parents(name):
                    parent.rmdir()

    def _move(self, source: Path, name: str) -> None:
        destination, blocking_path = self.root / name, self._find_blocking_path(name)
        if blocking_path and blocking_path != destination:
            blocking_path.unlink()
        destination.parent.mkdir(parents=True, exist_ok=True)
        if source.stat().st_dev != destination.parent.stat().st_dev:
            # A rename is atomic only within one file system.
            source = Path(shutil.move(source, destination.with_name(f"{STATE_DIRECTORY}.partial")))
        sync_file(source)
        source.replace(destination)


def _resolve_parent(path: Path) -> Path:
    """Return the absolute path of the directory entry `path`, which may be a symbolic link."""
    return path.parent.resolve() / path.name


def list_files(directory: Path) -> list[str]:
    """Return the sorted POSIX paths, relative to `directory`, of all files below it."""
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file())


def is_unmodified_since(path: Path, marker: Path) -> bool:
    """Return whether `path` was last modified no later than `marker`, the last file of a legacy output."""
    return marker.is_file() and path.stat().st_mtime <= marker.stat().st_mtime + _MTIME_TOLERANCE_SECONDS
