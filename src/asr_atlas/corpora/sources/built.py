"""Datasets that `write_dataset` built, in a directory or on the Hub, read without the `datasets` library."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import override

from asr_atlas.audio.sources import MissingAudio
from asr_atlas.corpora.build_output import BuildOutput
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.declarations import Corpus, get_corpora
from asr_atlas.corpora.hub_files import find_hub_file, is_hub_id
from asr_atlas.corpora.metadata import (
    ALL_LANGUAGES,
    AUDIO_FILE_COLUMN,
    CHECKSUM_COLUMN,
    FILE_CHANNEL_COLUMN,
    METADATA_FILE,
    DatasetMetadata,
    SplitMetadata,
    read_dataset_metadata,
    read_metadata_file,
)
from asr_atlas.corpora.missing_audio import restore_audio
from asr_atlas.corpora.options import ReadOptions, choose_split
from asr_atlas.corpora.parquet import Shard, open_shard, read_parquet_rows
from asr_atlas.corpora.rows import build_clips
from asr_atlas.corpora.sharing import restrict_by_source
from asr_atlas.corpora.source_files import SourceDirectory, validate_sources_unchanged
from asr_atlas.corpora.sources.base import DatasetSource, overlaps_languages, validate_choice
from asr_atlas.utils.errors import InputError


class BuiltSource(DatasetSource):
    """The built dataset at `root`, which is a directory or an hf:// URL that names a commit."""

    metadata: DatasetMetadata

    def __init__(self, name: str, options: ReadOptions, metadata: DatasetMetadata, root: Path | str) -> None:
        super().__init__(name, options)
        self.metadata, self._root = metadata, root

    @override
    def list_splits(self) -> list[str]:
        return list(dict.fromkeys(section.split for section in self._list_sections()))

    @override
    def list_languages(self) -> list[str]:
        return list(dict.fromkeys(section.language for section in self.metadata.sections))

    @override
    def list_corpora(self) -> list[Corpus]:
        manifests = [section for section in self.metadata.sections if not section.has_audio]
        names = dict.fromkeys(counts.corpus for section in manifests for counts in section.holdings)
        return [get_corpora().get(name) or Corpus(name=name, title=name) for name in names]

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        # The title keeps the name of the build's original directory, which may name a closed corpus.
        return restrict_by_source(self.load_subsets(split, ()), self.metadata.title)

    def select_sections(self, split: str | None) -> list[SplitMetadata]:
        """Return the sections of `split` in the requested config and languages."""
        sections = self._list_sections()
        if sections:
            split = choose_split(self.list_splits(), split, self.name)
        return [section for section in sections if section.split == split]

    def load_subsets(self, split: str | None, subsets: Collection[tuple[str, str]]) -> list[Clip]:
        """Return the clips of `split` whose (corpus, language) is in `subsets`, or all if it is empty."""
        clips = []
        for section in self.select_sections(split):
            section_subsets = {(counts.corpus, section.language) for counts in section.holdings}
            if subsets and section_subsets.isdisjoint(subsets):
                continue
            clips_by_corpus = defaultdict(list)
            for clip in self._read_section(section):
                if not subsets or (clip.corpus, clip.language) in subsets:
                    clips_by_corpus[clip.corpus].append(clip)
            for corpus, corpus_clips in clips_by_corpus.items():
                paths = [location.path for location in self.locations.get(corpus, ())]
                is_restorable = paths and not section.has_audio
                clips += restore_audio(corpus_clips, paths) if is_restorable else corpus_clips
        return clips

    def _list_sections(self) -> list[SplitMetadata]:
        config, sections = self.options.config, list(self.metadata.sections)
        if config is not None and config != ALL_LANGUAGES:
            configs = dict.fromkeys(section.config for section in sections)
            validate_choice(self.name, "config", {config} - configs.keys(), configs)
            sections = [section for section in sections if section.config == config]
        tags = self.options.language_tags
        return [section for section in sections if not tags or overlaps_languages(section.language, tags)]

    def _read_section(self, section: SplitMetadata) -> list[Clip]:
        columns = {} if section.has_audio else {"audio": AUDIO_FILE_COLUMN}
        options = ReadOptions(
            languages=self.options.languages,
            columns={**columns, **self.options.columns},
            channel_numbering=self.options.channel_numbering,
        )
        name, shards = f"{self.name} ({section.config})", list(map(self._open_shard, section.files))
        defaults = {"corpus": self.metadata.title, "split": section.split}
        rows = read_parquet_rows(name, shards, options, defaults, _locate_missing_audio)
        # A build stores extra columns as text, whatever their original types.
        clips = build_clips(replace(rows, column_types={}), options)
        if len(clips) != sum(counts.clips for counts in section.holdings):
            raise InputError(f"{self.name}: {section.config} does not match {METADATA_FILE}. Build it again.")
        return clips if section.has_audio else list(map(_attach_checksum, clips))

    def _open_shard(self, file: str) -> Shard:
        if isinstance(self._root, str):
            return open_shard(f"{self._root}/{file}", self.options.streaming)
        if not (self._root / file).is_file():
            raise InputError(f"{self.name} lacks {file}. Copy or build the dataset again.")
        if BuildOutput(self._root).is_modified(file):
            raise InputError(
                f"{self.name}: {file} is damaged, or was edited after the build. Repeat the build, "
                "or copy the dataset again."
            )
        return open_shard(self._root / file)


def find_built_source(location: str | os.PathLike[str], options: ReadOptions) -> BuiltSource | None:
    """Return the built dataset at the path or Hub id `location`, or None for any other kind of dataset."""
    if isinstance(location, SourceDirectory):
        return None
    name, directory = os.fspath(location), Path(location).expanduser()
    if directory.is_dir() and (metadata := read_dataset_metadata(directory)):
        validate_sources_unchanged(directory)
        return BuiltSource(name, options, metadata, directory)
    if is_hub_id(name) and (path := find_hub_file(name, METADATA_FILE, options.revision)):
        # The Hub cache stores a download in a directory that is named after its commit.
        root = f"hf://datasets/{name}@{path.parent.name}"
        return BuiltSource(name, options, read_metadata_file(path, name), root)
    return None


def _locate_missing_audio(names: Sequence[str], rows: Sequence[int], _: object) -> list[MissingAudio]:
    return [MissingAudio(names[row], "") for row in rows]


def _attach_checksum(clip: Clip) -> Clip:
    """Move the checksum and the channel of a manifest-only row from its extra columns to its fields."""
    extra = dict(clip.extra)
    checksum, channel = extra.pop(CHECKSUM_COLUMN, ""), extra.pop(FILE_CHANNEL_COLUMN, "")
    audio = MissingAudio(str(clip.audio), checksum)
    return replace(clip, audio=audio, channel=int(channel) if channel else None, extra=extra)
