"""Datasets in a local file, directory or archive, whose layout is detected."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import override

from asr_atlas.corpora import paired_files, source_files
from asr_atlas.corpora.archives import extract_cached, is_archive
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.fields import Rows, has_text_column
from asr_atlas.corpora.manifest import (
    SPLIT_NAMES,
    build_manifest_rows,
    infer_path_defaults,
    read_manifest_table,
)
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.parquet import open_shard, read_parquet_rows
from asr_atlas.corpora.paths import build_audio_locator
from asr_atlas.corpora.sources import common_voice
from asr_atlas.corpora.sources.base import DatasetSource, SplitSource, TableSource
from asr_atlas.corpora.sources.hub import HubSource
from asr_atlas.corpora.sources.memory import open_object
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.paths import AUDIO_SUFFIXES

DEMO = "demo"
DEMO_MANIFEST = Path(__file__).parents[1] / "demo" / "metadata.csv"


class LocalSource(DatasetSource):
    """The file, directory or archive at `path`, or the bundled sample if `path` is the string "demo"."""

    def __init__(self, path: str | os.PathLike[str], options: ReadOptions) -> None:
        super().__init__(os.fspath(path), options)
        # `Path(path)` would discard the class of a `SourceDirectory`.
        if not isinstance(path, Path):
            path = DEMO_MANIFEST if path == DEMO else Path(path)
        self._path = path.expanduser()
        self._extracted_name: str | None = None

    @override
    def list_splits(self) -> list[str]:
        return self._layout.list_splits()

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        clips = self._layout.load(split)
        # For files at the top of an archive, the corpus would be named after the directory in the cache.
        stem = self._path.name.partition(".")[0]
        return [replace(clip, corpus=stem) if clip.corpus == self._extracted_name else clip for clip in clips]

    @cached_property
    def _layout(self) -> DatasetSource:
        path, options = self._path, self.options
        if not os.path.exists(path):  # noqa: PTH110 - Path raises on over-long names
            raise InputError(
                Option("dataset"),
                f" {self.name!r} is not a file, a directory, a Hub id (owner/name) or a name that "
                "`asr-atlas dataset list` shows.",
            )
        if path.is_dir():
            return self._open_directory(path)
        if is_archive(path):
            return self._open_archive(path)
        if path.suffix.lower() in AUDIO_SUFFIXES:
            raise InputError(
                f"{path} is one recording. Pass its directory, with a .txt transcript for each file."
            )
        if path.stem in common_voice.list_locale_splits(path.parent) and path.suffix == ".tsv":
            return common_voice.CommonVoiceSource(path.parent, options, default_split=path.stem)
        return TableSource(self.name, options, partial(self._read_file, path))

    def _open_archive(self, archive: Path) -> DatasetSource:
        if common_voice.is_release_archive(archive):
            return common_voice.CommonVoiceSource(archive, self.options)
        directory = extract_cached(archive)
        self._extracted_name = directory.name
        # Descend through single directories, ignoring hidden entries and __MACOSX.
        while len(entries := list(directory.glob("[!._]*"))) == 1 and entries[0].is_dir():
            directory = entries[0]
        return self._open_directory(directory)

    def _open_directory(self, directory: Path) -> DatasetSource:
        """Return the source for the first layout that `directory` matches."""
        options = self.options
        open_table = partial(TableSource, str(directory), options)
        if common_voice.find_locales(directory):
            return common_voice.CommonVoiceSource(directory, options)
        if (directory / "state.json").is_file() or (directory / "dataset_dict.json").is_file():
            from datasets import load_from_disk

            corpus = infer_path_defaults(directory)["corpus"]
            return open_object(load_from_disk(str(directory)), options, corpus)
        entries = sorted(entry for entry in directory.iterdir() if not entry.name.startswith((".", "~$")))
        output_names = source_files.find_output_names(directory)
        tables = [entry for entry in entries if _is_table(entry) and entry.name not in output_names]
        if manifests := [table for table in tables if table.stem.lower() in source_files.MANIFEST_STEMS]:
            return open_table(partial(self._read_file, _get_only_table(manifests)))
        if source_files.has_parquet_dataset(directory):
            return HubSource(str(directory), options)
        label_tables = list(filter(_is_label_table, entries))
        if label_tables and not any(map(_is_split, tables)) and _has_transcript_files(directory):
            labels = paired_files.read_label_table(_get_only_table(label_tables), options)
            if labels is not None:
                return open_table(partial(paired_files.build_paired_rows, directory, options, labels))
        # A split's manifest overrides the directory of the same name, which contains its audio.
        candidates = [*filter(Path.is_dir, entries), *tables]
        if sources := {path.stem: LocalSource(path, options) for path in candidates if _is_split(path)}:
            return SplitSource(str(directory), options, sources)
        if tables and not _has_transcript_files(directory):
            table = read_manifest_table(_get_only_table(tables), options)
            return open_table(partial(build_manifest_rows, table, options, {}))
        return open_table(partial(paired_files.build_paired_rows, directory, options))

    def _read_file(self, path: Path) -> Rows:
        options = self.options
        if path.suffix.lower() == ".parquet":
            locate = build_audio_locator(options, path.parent)
            return read_parquet_rows(path, [open_shard(path)], options, infer_path_defaults(path), locate)
        table = read_manifest_table(path, options)
        may_be_labels = path.stem.lower() in source_files.MANIFEST_STEMS or _is_speaker_table(path)
        # A table with no text column only labels the recordings, whose transcripts are .txt files.
        has_only_labels = may_be_labels and not has_text_column(table.columns, options)
        if has_only_labels and paired_files.has_paired_files(path.parent):
            return paired_files.build_paired_rows(path.parent, options, table)
        return build_manifest_rows(table, options, {})


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in source_files.MANIFEST_SUFFIXES


def _is_split(path: Path) -> bool:
    return path.stem.lower() in SPLIT_NAMES


def _is_speaker_table(path: Path) -> bool:
    return path.stem.lower() in source_files.SPEAKER_TABLE_STEMS and _is_table(path)


def _is_label_table(path: Path) -> bool:
    return path.name == paired_files.UTT2SPK or _is_speaker_table(path)


def _has_transcript_files(directory: Path) -> bool:
    return any(not paired_files.is_documentation_file(path) for path in directory.rglob("*.[tT][xX][tT]"))


def _get_only_table(tables: Sequence[Path]) -> Path:
    if len(tables) > 1:
        names = format_values([table.name for table in tables])
        raise InputError(f"{tables[0].parent} contains {names}. Pass one as ", Option("dataset"), ".")
    return tables[0]
