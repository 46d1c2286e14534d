"""The source files in a directory that also contains a build of them.

Reading such a directory reads the build. The build records a snapshot of the source files, and reading it is
an error once they differ from that snapshot.
"""

import json
import os
import posixpath
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

from asr_atlas.corpora.manifest import SPLIT_NAMES
from asr_atlas.corpora.metadata import METADATA_FILE, STAGING_DIRECTORY
from asr_atlas.corpora.paired_files import UTT2SPK, is_documentation_file
from asr_atlas.utils.errors import InputError, format_values
from asr_atlas.utils.hashing import compute_digest, get_file_cache_key
from asr_atlas.utils.outputs import STATE_DIRECTORY, OutputDirectory, is_unmodified_since
from asr_atlas.utils.paths import AUDIO_SUFFIXES, walk_files

SNAPSHOT = f"{STATE_DIRECTORY}/sources.json"
MANIFEST_SUFFIXES = frozenset([".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".xlsm"])
MANIFEST_STEMS = ("metadata", "manifest")
SPEAKER_TABLE_STEMS = ("speaker", "speakers")


class SourceDirectory(Path):
    """A directory whose source files are read, and not the build beside them."""


@dataclass(frozen=True)
class _SourceFiles:
    """The source files of a directory, by relative path."""

    audio: list[str]
    transcripts: list[str]
    manifests: list[str]

    @property
    def names(self) -> list[str]:
        return [*self.manifests, *self.transcripts, *self.audio]

    @property
    def is_dataset(self) -> bool:
        """Whether the files would load as a dataset."""
        has_metadata = any(Path(name).stem.lower() in MANIFEST_STEMS for name in self.manifests)
        return has_metadata or bool(self.audio and (self.transcripts or self.manifests))


def find_output_names(directory: Path) -> set[str]:
    """Return the names of the files that commands wrote to `directory`, which are not source files."""
    return {METADATA_FILE, *OutputDirectory(directory).recorded_names}


def _find_source_files(directory: Path) -> _SourceFiles:
    prefix_length = len(directory.absolute().as_posix().rstrip("/")) + 1
    output_names = find_output_names(directory)
    audio, texts, named_tables, other_tables = [], [], [], []
    for name in sorted(path[prefix_length:] for path in walk_files(directory)):
        stem, suffix = posixpath.splitext(posixpath.basename(name).lower())
        is_top_level = "/" not in name
        if suffix in AUDIO_SUFFIXES:
            audio.append(name)
        elif suffix == ".txt":
            texts.append(name)
        elif name == UTT2SPK:
            named_tables.append(name)
        elif suffix in MANIFEST_SUFFIXES and name not in output_names and not stem.startswith("~$"):
            if stem in MANIFEST_STEMS or (is_top_level and stem in {*SPLIT_NAMES, *SPEAKER_TABLE_STEMS}):
                named_tables.append(name)
            elif is_top_level:
                other_tables.append(name)
    transcripts = _select_transcripts(texts, audio) if texts else []
    sole_table = other_tables if len(other_tables) == 1 and not transcripts else []
    return _SourceFiles(audio, transcripts, named_tables or sole_table)


def _select_transcripts(texts: Sequence[str], audio: Sequence[str]) -> list[str]:
    """Return the .txt files `texts` except documentation, or [] if none is named after an `audio` file."""
    audio_stems = {*audio, *(posixpath.splitext(name)[0] for name in audio)}
    paired = {name for name in texts if posixpath.splitext(name)[0] in audio_stems}
    return [name for name in texts if name in paired or (paired and not is_documentation_file(Path(name)))]


def find_local_paths(sources: Iterable[object]) -> list[Path]:
    """Return the files and directories among the dataset arguments `sources`."""
    paths = (Path(source).expanduser() for source in sources if isinstance(source, str | os.PathLike))
    return list(filter(os.path.exists, paths))


def bypass_build[T](source: T, output_directory: Path) -> T | SourceDirectory:
    """Return the dataset argument `source` for a command that builds into `output_directory`.

    If `source` is that directory and contains source files, they are read instead of the earlier build.
    """
    for path in find_local_paths([source]):
        if path.resolve() == output_directory.resolve() and (
            (path / SNAPSHOT).exists()
            or not (path / METADATA_FILE).exists()
            or _find_source_files(path).is_dataset
        ):
            return SourceDirectory(path)
    return source


def take_snapshot(directory: Path, sources: Sequence[Path]) -> bytes | None:
    """Return the content of `SNAPSHOT` for a build from `sources`, or None if `directory` has no source."""
    source_files, resolved = _find_source_files(directory), directory.resolve()
    inner_sources = [path.resolve() for path in sources if path.resolve().is_relative_to(resolved)]
    if not (source_files.is_dataset or inner_sources):
        return None
    _, parquet_files = _find_parquet_files(directory)
    names = [
        *source_files.names,
        *(path.relative_to(directory).as_posix() for path in parquet_files),
        *(path.relative_to(resolved).as_posix() for path in inner_sources if path.is_file()),
    ]
    paths = {name: directory / name for name in names if (directory / name).is_file()}
    files = {name: [get_file_cache_key(path), compute_digest(path)] for name, path in paths.items()}
    return json.dumps({"format_version": 1, "files": files}).encode()


def find_changed_sources(directory: Path) -> list[str]:
    """Return the source files in `directory` that were edited, added or removed since its build."""
    source_files = _find_source_files(directory)
    try:
        snapshot = json.loads((directory / SNAPSHOT).read_bytes())["files"]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        # Without a snapshot, modification times decide.
        paths = {name: directory / name for name in source_files.names} if source_files.is_dataset else {}
        marker = directory / METADATA_FILE
        return [
            name for name, path in paths.items() if path.exists() and not is_unmodified_since(path, marker)
        ]
    # Audio that no manifest lists is not part of the dataset.
    candidates = source_files.names if source_files.transcripts else source_files.manifests
    added = [name for name in candidates if name not in snapshot and source_files.is_dataset]
    prefix = os.fspath(directory)
    changed = [name for name, state in snapshot.items() if _has_changed(f"{prefix}/{name}", *state)]
    return changed + added


def _has_changed(path: str, cache_key: str, content_hash: str) -> bool:
    try:
        return get_file_cache_key(path) != cache_key and compute_digest(Path(path)) != content_hash
    except FileNotFoundError:
        return True


def validate_sources_unchanged(directory: Path) -> None:
    """Raise `InputError` if the build in `directory` is older than the source files beside it."""
    if changed := find_changed_sources(directory):
        raise InputError(
            f"The dataset built in {directory} is out of date: {format_values(changed, 3)} changed, "
            "appeared or disappeared since. Repeat the build, as in `asr-atlas dataset build "
            f"{directory} --out {directory}`."
        )


def has_parquet_dataset(directory: Path) -> bool:
    """Return whether `directory` is to be read as Parquet. Builds beside source files do not count."""
    build_shards, other_files = _find_parquet_files(directory)
    has_build = any(STAGING_DIRECTORY not in path.parts for path in build_shards)
    if isinstance(directory, SourceDirectory) and has_build and other_files:
        # The build's card would make `datasets` read its shards instead of the source files.
        raise InputError(
            f"{directory} holds both a build and other Parquet files, such as {other_files[0].name!r}. "
            "Name those files as the dataset."
        )
    return bool(other_files or (build_shards and not _find_source_files(directory).is_dataset))


def _find_parquet_files(directory: Path) -> tuple[list[Path], list[Path]]:
    """Return the shards of builds below `directory`, and the other Parquet files."""
    # A run's counts are Parquet files too, and users store results beside their data.
    paths = [path for path in directory.rglob("*.parquet") if not path.name.startswith("counts-")]
    return list(filter(_is_build_shard, paths)), list(filterfalse(_is_build_shard, paths))


def _is_build_shard(path: Path) -> bool:
    """Return whether `path` is in BUILD/data/CONFIG, or in the staging directory of an unfinished build."""
    build = path.parent.parent.parent
    markers = (build / METADATA_FILE, build / STAGING_DIRECTORY)
    return build.name == STAGING_DIRECTORY or any(map(Path.exists, markers))
