"""Writing clips as a directory of Parquet shards with a card, which `datasets.load_dataset` also opens."""

import json
import logging
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from asr_atlas.audio.sources import MissingAudio
from asr_atlas.corpora.build_output import BuildOutput
from asr_atlas.corpora.card import PLACEHOLDER_CARD, CardFields, render_card
from asr_atlas.corpora.clip import UNSPLIT, Clip
from asr_atlas.corpora.metadata import (
    CARD_FILE,
    DATA_DIRECTORY,
    METADATA_FILE,
    SHARD_PATTERN,
    STAGING_DIRECTORY,
    CorpusCounts,
    DatasetMetadata,
    SplitMetadata,
    find_valid_metadata,
)
from asr_atlas.corpora.shards import ProgressCallback, RowFormat, ShardWriter
from asr_atlas.corpora.sharing import find_clip_terms, may_rehost
from asr_atlas.corpora.source_files import SNAPSHOT, find_changed_sources, find_local_paths, take_snapshot
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.hashing import compute_digest

logger = logging.getLogger(__name__)


def write_dataset(
    clips: Iterable[Clip],
    output_directory: Path,
    card_fields: CardFields | None = None,
    *,
    shareable: bool = False,
    recompress: bool = False,
    overwrite: bool = False,
    replace_build: bool = False,
    sources: Sequence[object] = (),
    extra_files: Mapping[str, Path] | None = None,
) -> DatasetMetadata:
    """Write `clips` as a dataset, and return its metadata. A repeated call resumes.

    Each language gets a config. The default config has every clip whose audio is stored.

    Args:
        clips: The rows. Whole files keep their bytes; spans and channels are stored as 16 kHz FLAC.
        output_directory: The dataset's directory.
        card_fields: The title and notes. By default the title is the directory's name.
        shareable: Omit closed corpora, and only list the audio that may not be re-hosted.
        recompress: Store whole files as 16 kHz FLAC too.
        overwrite: Replace any conflicting file, except those of `sources`.
        replace_build: Replace the unedited files of another dataset.
        sources: The dataset arguments that `clips` were read from.
        extra_files: Temporary files to move into `output_directory`, by their new names.
    """
    root, staging = output_directory, output_directory / STAGING_DIRECTORY
    extra_files = extra_files or {}
    card_fields = card_fields or CardFields(title=root.absolute().name)
    plan = _BuildPlan(list(clips), card_fields, shareable, recompress)
    output = BuildOutput(root, sources, overwrite=overwrite)
    # If atlas.json is damaged or the sources have changed, `prepare_replacement` alone protects the files.
    if (earlier := find_valid_metadata(root)) and not find_changed_sources(root):
        is_same_dataset = earlier.fingerprint == plan.fingerprint
        if is_same_dataset and _is_intact(output, earlier):
            if extra_files:
                output.commit(extra_files)
            logger.info("%s is built already.", root)
            return earlier
        if not (is_same_dataset or overwrite or replace_build) and any(root.glob(SHARD_PATTERN)):
            remedy = (Option("out"), ", or replace it with ", Option("overwrite", True), ".")
            raise InputError(f"{root} holds another dataset. Use another ", *remedy)
    # The card's patterns would make `load_dataset` read any file that is named like a shard.
    patterns = [f"{DATA_DIRECTORY}/{writer.config}/{writer.split}-*.parquet" for writer in plan.writers]
    shards = [path.relative_to(root).as_posix() for pattern in patterns for path in root.glob(pattern)]
    replaced = output.prepare_replacement(shards)
    output.validate_files(extra_files)
    snapshot = take_snapshot(root, find_local_paths(sources))
    try:
        with FileLock(staging / "lock", timeout=0):
            metadata = plan.write_staged_files(staging)
            files = {name: staging / name for name in metadata.files}
            if snapshot:
                files[SNAPSHOT] = staging / Path(SNAPSHOT).name
                files[SNAPSHOT].write_bytes(snapshot)
            placeholders = {CARD_FILE: staging / "placeholder.md"}
            placeholders[CARD_FILE].write_text(PLACEHOLDER_CARD, encoding="utf-8")
            files.update(extra_files)
            output.commit(files, remove=replaced, last=[CARD_FILE, METADATA_FILE], placeholders=placeholders)
    except Timeout as error:
        problem = f"Another command is building {root}"
        raise InputError(f"{problem}. Wait for it, or use another ", Option("out"), ".") from error
    shutil.rmtree(staging, ignore_errors=True)
    return metadata


def _is_intact(output: BuildOutput, metadata: DatasetMetadata) -> bool:
    """Return whether each file has its recorded hash. The card may be edited unless `overwrite` is set."""
    for name in metadata.files:
        if not (output.root / name).is_file() or not output.get_recorded_hashes(name):
            return False
        if (output.overwrite or name.startswith(f"{DATA_DIRECTORY}/")) and output.is_modified(name):
            return False
    return True


class _BuildPlan:
    """The assignment of `clips` to configs and splits under their corpora's terms, with a writer for each."""

    def __init__(self, clips: list[Clip], card_fields: CardFields, shareable: bool, recompress: bool) -> None:
        self._card_fields = card_fields
        self._withheld = dict.fromkeys(card_fields.closed if shareable else ())
        self._is_shareable = True
        groups = self._group_clips(clips, shareable)
        included = [clip for group in groups.values() for clip in group]
        get_format = cache(partial(RowFormat, included))
        languages_with_audio = {language for language, has_audio, _ in groups if has_audio}
        self.writers = []
        for (language, has_audio, split), group in groups.items():
            config = language if has_audio or language not in languages_with_audio else f"{language}-manifest"
            self.writers.append(ShardWriter(config, split, group, get_format(has_audio), recompress))
        inputs = [asdict(card_fields), shareable, *(writer.compute_fingerprint() for writer in self.writers)]
        self.fingerprint = compute_digest(json.dumps(inputs, default=str).encode())

    def _group_clips(self, clips: list[Clip], shareable: bool) -> dict[tuple[str, bool, str], list[Clip]]:
        """Return the clips to write by (language, has_audio, split), and record what their terms imply."""
        split_names = _build_split_names(clips)
        groups = defaultdict(list)
        closed_counts: Counter[str] = Counter()
        for clip in clips:
            terms = find_clip_terms(clip)
            if shareable and terms and terms.corpus.closed:
                self._withheld[clip.corpus] = None
                closed_counts[terms.reason] += 1
                continue
            has_audio = not isinstance(clip.audio, MissingAudio) and (may_rehost(terms) or not shareable)
            if has_audio and not may_rehost(terms):
                self._is_shareable = False
            groups[clip.language, has_audio, split_names[clip.split]].append(clip)
        if not groups and not self._card_fields.benchmark:
            cause = f": {format_values(self._withheld)} may not be redistributed" if self._withheld else ""
            if closed_counts:
                cause += f", because {next(iter(closed_counts))}"
            raise InputError(f"There are no clips to write{cause}.")
        for reason, clip_count in closed_counts.items():
            logger.warning("Left out %s closed clips: %s.", f"{clip_count:,}", reason)
        return groups

    def write_staged_files(self, staging: Path) -> DatasetMetadata:
        """Write the shards, the card and atlas.json to `staging`, and return the metadata."""
        card_fields, clip_count = self._card_fields, sum(len(writer.clips) for writer in self.writers)
        with tqdm(total=clip_count, desc="Writing", unit=" clips", disable=None, leave=False) as progress:
            sections = tuple(_write_split(writer, staging, progress.update) for writer in self.writers)
        metadata = DatasetMetadata(
            title=card_fields.title,
            description=card_fields.description,
            notes=tuple(card_fields.notes),
            citation=card_fields.citation,
            fingerprint=self.fingerprint,
            shareable=self._is_shareable,
            benchmark=card_fields.benchmark,
            sections=sections,
            withheld=tuple(self._withheld),
        )
        (staging / CARD_FILE).write_text(render_card(metadata, card_fields.address), encoding="utf-8")
        (staging / METADATA_FILE).write_text(metadata.model_dump_json(indent=2), encoding="utf-8")
        return metadata


def _build_split_names(clips: Sequence[Clip]) -> dict[str, str]:
    """Return each split's stored name. `datasets` accepts only word characters, and reserves "all"."""
    names = {split: re.sub(r"\W", "_", split) for split in {clip.split for clip in clips} - {UNSPLIT}}
    if len(set(names.values())) < len(names):
        raise InputError(f"The splits {format_values(sorted(names))} differ only in punctuation. Rename one.")
    names[UNSPLIT] = "test" if names.keys() <= {"test"} else "unsplit"
    keys = Counter((names[clip.split], *clip.key) for clip in clips)
    if duplicates := [clip_id for (*_, clip_id), count in keys.items() if count > 1]:
        raise InputError(f"Clips {format_values(duplicates, 3)} are given twice. Give each clip a unique id.")
    return names


def _write_split(writer: ShardWriter, staging: Path, report_progress: ProgressCallback) -> SplitMetadata:
    paths, durations = writer.write(staging / DATA_DIRECTORY / writer.config, report_progress)
    clips_by_corpus, durations_by_corpus = defaultdict(list), defaultdict(list)
    for clip, duration in zip(writer.clips, durations, strict=True):
        clips_by_corpus[clip.corpus].append(clip)
        durations_by_corpus[clip.corpus].append(duration)
    counts = (
        CorpusCounts(
            corpus=corpus,
            license=", ".join(sorted({clip.license for clip in clips} - {""})),
            clips=len(clips),
            seconds=round(sum(durations_by_corpus[corpus]), 3),
            speakers=len({clip.speaker for clip in clips} - {""}),
            female=sum(clip.sex == "female" for clip in clips),
            male=sum(clip.sex == "male" for clip in clips),
            synthetic=sum(clip.synthetic for clip in clips),
            machine_text=sum(clip.text_origin == "machine" for clip in clips),
        )
        for corpus, clips in clips_by_corpus.items()
    )
    return SplitMetadata(
        config=writer.config,
        language=writer.clips[0].language,
        split=writer.split,
        has_audio=writer.row_format.has_audio,
        files=tuple(path.relative_to(staging).as_posix() for path in paths),
        holdings=tuple(counts),
    )
