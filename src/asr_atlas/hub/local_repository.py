"""Writing a repository's files to a local directory, for a dry run or a leaderboard's results."""

import shutil
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path, PurePosixPath

from asr_atlas.corpora.metadata import METADATA_FILE, is_legacy_build_file
from asr_atlas.runs.record import RECORD
from asr_atlas.utils.errors import Option
from asr_atlas.utils.outputs import OutputDirectory, is_unmodified_since, list_files

# Stale files with these names would be loaded with the model or dataset, so they cannot be kept.
_LOADED_FILES = ("*.safetensors", "*.safetensors.index.json", "adapter_config.json", "*.parquet")
# A file that only asr-atlas writes, for each kind of directory: a dataset, a run, a metric, the leaderboard
# and a pull request. Versions without manifests wrote it at the end, so a later file has been edited.
_LEGACY_MARKERS = (
    METADATA_FILE,
    RECORD,
    "bundled_scoring.py",
    "asr_atlas/training/validation.py",
    ".eval_results/*--*.yaml",
)


class LocalRepository:
    """The repository in `root / subdirectory`. The manifest is in `root`, and so outside the repository.

    `overwrite` is that of `OutputDirectory`, and `option` is the name of the option that sets `root`.
    """

    def __init__(
        self, root: Path, subdirectory: str = "", *, overwrite: bool = False, option: str = "dry_run"
    ) -> None:
        self.directory = root / subdirectory
        self._subdirectory = PurePosixPath(subdirectory)
        self._output = OutputDirectory(
            root, overwrite=overwrite, is_legacy_output=self._is_legacy_file, option=Option(option)
        )
        self._recorded_names = set(self._output.recorded_names)

    def list_committed_files(self) -> list[str]:
        """Return the repository's files, as if an interrupted `write` had not started."""
        uncommitted_names = self._output.uncommitted_names
        names = {name for name in list_files(self.directory) if self._qualify(name) not in uncommitted_names}
        # An interrupted `write` may have deleted this marker already.
        if self._qualify(METADATA_FILE) in self._recorded_names:
            names.add(METADATA_FILE)
        return sorted(names)

    def validate(self, names: Iterable[str]) -> None:
        """Raise `OverwriteError` unless each of the repository's files `names` may be replaced."""
        self._output.validate(map(self._qualify, names))

    def write(
        self,
        source: Path,
        names: Collection[str],
        *,
        replaces: Iterable[str] = (),
        merged: Iterable[str] = (),
    ) -> None:
        """Copy the files `names` from `source`, and delete the stale files that match `replaces`.

        `merged` names files whose new content keeps the user's edits, so they may always be replaced.
        """
        self._output.mark_disposable(map(self._qualify, merged))
        candidates = find_stale_files(list_files(self.directory), names, replaces)
        stale_names = list(filter(self._is_obsolete, candidates))
        self.validate(stale_names)
        self._output.validate_files({self._qualify(name): source / name for name in names})
        markers = [
            self._qualify(name) for name in names if PurePosixPath(name).name in (METADATA_FILE, RECORD)
        ]
        with self._output.stage(remove=map(self._qualify, stale_names), last=markers) as staging:
            for name in names:
                destination = staging / self._qualify(name)
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source / name, destination)

    def _qualify(self, name: str) -> str:
        return str(self._subdirectory / name)

    def _is_obsolete(self, name: str) -> bool:
        """Return whether the stale file `name` has to be deleted. A user's notes, for example, do not."""
        return (
            self._qualify(name) in self._recorded_names
            or any(fnmatchcase(name, pattern) for pattern in _LOADED_FILES)
            or self._output.is_owned(self._qualify(name))
        )

    def _is_legacy_file(self, qualified_name: str) -> bool:
        """Return whether a version without manifests wrote the file, judging by the nearest marker."""
        root = self._output.root
        path = root / qualified_name
        directories = [parent for parent in path.parents if parent.is_relative_to(self.directory)]
        for directory, pattern in product(directories, _LEGACY_MARKERS):
            if marker := next(directory.glob(pattern), None):
                if marker.relative_to(root).as_posix() in self._recorded_names:
                    return False
                if marker.name == METADATA_FILE:
                    return is_legacy_build_file(directory, path.relative_to(directory).as_posix())
                return is_unmodified_since(path, marker)
        return False


def find_stale_files(existing: Iterable[str], names: Iterable[str], patterns: Iterable[str]) -> list[str]:
    """Return the files of `existing` that are not among `names` and match one of `patterns`.

    A pattern without a slash matches only top-level files; "data/*" matches everything below data/.
    """
    patterns = list(patterns)
    return [
        name
        for name in sorted(set(existing).difference(names))
        if any(fnmatchcase(name, pattern) and ("/" in pattern or "/" not in name) for pattern in patterns)
    ]
