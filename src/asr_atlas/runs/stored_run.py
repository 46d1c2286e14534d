"""Reading one stored run: its record, texts, counts and speed. Neither the model nor the audio is needed."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from asr_atlas.corpora.clip import Clip, ClipKey
from asr_atlas.runs.counts import (
    RecordedNormalizer,
    count_stored_clips,
    get_counts_path,
    is_built_in,
    read_counts,
    restore_protocol,
    write_counts,
)
from asr_atlas.runs.flags import flag_clips, flag_declared_language
from asr_atlas.runs.record import RECORD, RunTotals, compute_totals, read_redacted_record
from asr_atlas.runs.store import LABEL_FIELDS, TRANSCRIPTS, get_line_key, parse_outcome, read_transcript_lines
from asr_atlas.scoring.clips import ClipFlag, ScoredClips, has_flag, score_clips, with_flag
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.text.languages import get_fallback_output_language
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hashing import compute_digest

logger = logging.getLogger(__name__)

_KEY_FIELDS = ("id", "language", "corpus")
_TEXT_FIELDS = ("reference", "prediction", "error", "audio", "license")
_NUMBER_FIELDS = ("duration", "seconds", "start", "end")
_STRING_FIELDS = (*_KEY_FIELDS, *LABEL_FIELDS, *_TEXT_FIELDS)
_RESERVED_NAMES = frozenset([*_STRING_FIELDS, *_NUMBER_FIELDS, "alternatives"])
_READ_BYTES = 1 << 20


class Speed(TypedDict):
    """A run's timing, as scores.json records it."""

    # "throughput" is batched; "latency" is one clip at a time; "api" is a service's, network included.
    definition: Literal["throughput", "latency", "api"]
    hardware: str
    audio_seconds: float
    inference_seconds: float
    throughput: float | None  # RTFx: total audio over total time
    median_rtf: float | None  # over clips; only in a latency run
    median_rtfx: float | None


class Reference(NamedTuple):
    """A clip's reference, its further valid references, and its `text_origin`."""

    text: str
    alternatives: tuple[str, ...]
    origin: str | None


@dataclass(frozen=True)
class DataChanges:
    """The changes to a run's data that newer runs show: edited references, and clips with other audio."""

    references: Mapping[ClipKey, Reference] = field(default_factory=dict)
    stale_keys: Collection[ClipKey] = frozenset()
    is_all_stale: bool = False  # for a run without transcripts, whose changed clips cannot be identified


class Run:
    """One system's `directory`, whose texts and counts are read on demand.

    `has_text` is False for a run that was published as counts alone.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.record = read_redacted_record(directory)
        self.name = self.record["name"]
        self.protocol = restore_protocol(self.record["protocol"], directory)
        self.has_text = (directory / TRANSCRIPTS).exists()
        self.data_changes = DataChanges()
        self._counts: dict[Path, ScoredClips] = {}
        self._stale_rows: list[int] = []

    @property
    def has_pseudonyms(self) -> bool:
        """Whether the run was published with pseudonyms in place of clip ids."""
        return not self.has_text or self.record.get("pseudonymous_keys", False)

    @property
    def variant(self) -> str:
        """The name's suffix for non-default settings, such as "(5 beams)". "(latency)" alone is omitted."""
        suffix = self.record["name"].removeprefix(self.record["model"]).strip()
        return "" if suffix == "(latency)" else suffix

    @cached_property
    def totals(self) -> RunTotals:
        """The record's totals, or those of the stored clips if the run is unfinished or was truncated."""
        totals: RunTotals = self.record
        recorded_count, path = totals["transcribed"] + totals["failed"], self.directory / TRANSCRIPTS
        if not self.has_text:
            stored_count = count_stored_clips(self.directory) or recorded_count
            lost_count = max(recorded_count - stored_count, 0)
            return {**totals, "transcribed": totals["transcribed"] - lost_count}
        if self.record["ended"] and _count_lines(path) == recorded_count:
            return totals
        outcomes = map(parse_outcome, read_transcript_lines(path))
        return compute_totals(outcomes, self.record["settings"]["latency"])

    @property
    def failed_count(self) -> int:
        """The number of clips that could not be transcribed."""
        return self.totals["failed"]

    @property
    def pending_count(self) -> int:
        """The number of clips that an interrupted run did not reach or a truncated file lost."""
        return self.record["dataset"]["clips"] - self.totals["transcribed"] - self.failed_count

    @property
    def is_complete(self) -> bool:
        """Whether every clip has a transcript."""
        return not self.failed_count and not self.pending_count

    @property
    def is_stale(self) -> bool:
        """Whether the audio of any clip changed after it was transcribed."""
        return bool(has_flag(self.load_counts().flags, ClipFlag.STALE).any())

    @property
    def unsupported_languages(self) -> list[str]:
        """The languages of the dataset that the model is known not to support."""
        return sorted(tag for tag in self._languages if self.get_support(tag) is False)

    @property
    def speed(self) -> Speed:
        """The run's timing. `hardware` names every machine that was used."""
        record, totals = self.record, self.totals
        machines = (environment["hardware"]["name"] for environment in (record, *record["resumed_on"]))
        local: Literal["latency", "throughput"] = "latency" if record["settings"]["latency"] else "throughput"
        audio_seconds, inference_seconds = totals["audio_seconds"], totals["inference_seconds"]
        return {
            "definition": "api" if record["timing"] == "api" else local,
            "hardware": " + ".join(dict.fromkeys(machines)),
            "audio_seconds": audio_seconds,
            "inference_seconds": inference_seconds,
            "throughput": audio_seconds / inference_seconds if inference_seconds else None,
            "median_rtf": totals["median_rtf"],
            "median_rtfx": totals["median_rtfx"],
        }

    def get_support(self, language: str) -> bool | None:
        """Return whether the model supports `language`, or None if that is unknown."""
        return self.record["languages"].get(language, {}).get("supported")

    def apply_changes(self, changes: DataChanges) -> None:
        """Score this run with `changes` from now on. Nothing on disk changes."""
        if changes != self.data_changes:
            self.data_changes = changes
            self._counts.clear()
            self.release_clips()

    @cached_property
    def clips(self) -> dict[str, list[Any]]:
        """The transcripts as columns, in the order of the counts. Unknown or missing text is ""."""
        text_columns: dict[str, list[Any]] = {name: [] for name in _STRING_FIELDS}
        other_columns: dict[str, list[Any]] = {name: [] for name in (*_NUMBER_FIELDS, "alternatives")}
        extra_cells: dict[str, dict[int, str]] = defaultdict(dict)
        # Labels repeat from line to line, and sharing their strings saves most of the memory.
        interned: dict[str, str] = {}
        stale_rows, changes = [], self.data_changes
        for row, line in enumerate(read_transcript_lines(self.directory / TRANSCRIPTS)):
            key = get_line_key(line)
            if line.get("stale") or key in changes.stale_keys:
                stale_rows.append(row)
            if edited := changes.references.get(key):
                line.update(
                    reference=edited.text, alternatives=edited.alternatives, text_origin=edited.origin
                )
            for name, cells in text_columns.items():
                cell = line.get(name) or ""
                cells.append(cell if name in _TEXT_FIELDS else interned.setdefault(cell, cell))
            for name, cells in other_columns.items():
                cells.append(line.get(name))
            for name, cell in line.get("extra", {}).items():
                extra_cells[name][row] = interned.setdefault(cell, cell)
        self._stale_rows = stale_rows
        rows = range(len(text_columns["id"]))
        other_columns["alternatives"] = [cell or () for cell in other_columns["alternatives"]]
        extra_columns = {
            _get_extra_name(name): [cells.get(row, "") for row in rows] for name, cells in extra_cells.items()
        }
        return text_columns | other_columns | extra_columns

    @property
    def references(self) -> list[str | list[str]]:
        """Each clip's reference, or a list of its references if it has alternatives."""
        pairs = zip(self.clips["reference"], self.clips["alternatives"], strict=True)
        return [[text, *alternatives] if alternatives else text for text, alternatives in pairs]

    @property
    def column_types(self) -> dict[str, str | None]:
        """The original type of `age` and of each extra column in `clips`, or None if it is not recorded."""
        stored_types = self.record["dataset"].get("column_types", {})
        types = {_get_extra_name(name): column_type for name, column_type in stored_types.items()}
        return {name: types.get(name) for name in self.clips if name == "age" or name not in _RESERVED_NAMES}

    def release_clips(self) -> None:
        """Free the memory of `clips`, which is read again on its next use."""
        vars(self).pop("clips", None)

    def validate_unchanged(self) -> None:
        """Raise `InputError` if the transcripts changed after they were counted and `clips` is not loaded."""
        path = self.directory / TRANSCRIPTS
        if "clips" in vars(self) or not self.record["ended"]:  # An unfinished run only appends.
            return
        if not path.exists() or compute_digest(path) != self._transcripts_digest:
            raise InputError(
                f"The transcripts of {self.name} changed after they were scored. Load the results again."
            )

    def has_counts(self, protocol: Protocol) -> bool:
        """Return whether `load_counts` can read or compute the counts for the built-in `protocol`."""
        if self.has_text:
            return True
        return read_counts(get_counts_path(self.directory, protocol, self._languages), None) is not None

    def load_counts(self, protocol: Protocol | None = None) -> ScoredClips:
        """Return the counts under `protocol`, or the run's protocol. A failed clip counts as deletions."""
        protocol = protocol or self.protocol
        path = get_counts_path(self.directory, protocol, self._languages)
        # A custom normalizer may have been edited since, so its counts are never reused.
        if not is_built_in(protocol) and not isinstance(protocol.normalizer, RecordedNormalizer):
            return self._add_record_flags(self._count_errors(protocol))
        if path not in self._counts:
            self._counts[path] = self._add_record_flags(self._read_or_count(protocol, path))
        return self._counts[path]

    def store_counts(self, protocol: Protocol) -> None:
        """Store the counts under the run's `protocol`, since readers may not have a custom normalizer."""
        if is_built_in(protocol):
            self.load_counts(protocol)
        else:
            self._count_and_store(protocol, get_counts_path(self.directory, protocol, ()))

    @property
    def _languages(self) -> set[str]:
        return {subset["language"] for subset in self.record["dataset"]["corpora"]}

    @cached_property
    def _transcripts_digest(self) -> str | None:
        return compute_digest(self.directory / TRANSCRIPTS) if self.has_text else None

    def _read_or_count(self, protocol: Protocol, path: Path) -> ScoredClips:
        can_count = self.has_text and is_built_in(protocol)
        if self.data_changes.references or (can_count and self.data_changes.stale_keys):
            return self._count_errors(protocol)
        stored = read_counts(path, self._transcripts_digest)
        if stored is None or (can_count and has_flag(stored.flags, ClipFlag.UNCHECKED).any()):
            return self._count_and_store(protocol, path)
        return stored

    def _count_and_store(self, protocol: Protocol, path: Path) -> ScoredClips:
        counts = self._count_errors(protocol)
        try:
            write_counts(path, counts, str(self._transcripts_digest))
        except OSError as error:
            logger.info("Cannot store counts in %s: %s.", self.directory, error.strerror)
        return counts

    def _count_errors(self, protocol: Protocol) -> ScoredClips:
        # The digest is cached before the file is read, so that the counts of a growing file become invalid.
        if self._transcripts_digest is None:
            raise InputError(
                f"{self.directory} has counts but no transcripts, so it cannot be scored another way."
            )
        labels = {
            name: cells
            for name, cells in self.clips.items()
            if name in _KEY_FIELDS or name not in _RESERVED_NAMES or (name in LABEL_FIELDS and any(cells))
        }
        references, predictions = self.references, self.clips["prediction"]
        counts = flag_clips(
            score_clips(references, predictions, labels, protocol),
            references,
            predictions,
            model=self.record["model"],
            missing_rows=[row for row, error in enumerate(self.clips["error"]) if error],
            is_language_known=self._is_output_language_known,
        )
        return counts.with_flags(with_flag(counts.flags, ClipFlag.STALE, self._stale_rows))

    def _add_record_flags(self, counts: ScoredClips) -> ScoredClips:
        """Add the flags that follow from run.json and from `data_changes`, and not from the texts."""
        flags, dataset = flag_declared_language(counts, self._get_output_language), self.record["dataset"]
        if self.failed_count and not has_flag(flags, ClipFlag.MISSING).any():
            # Earlier releases stored no flags. The failed clips are among those that are entirely deleted.
            _, deletions, _, lengths = counts.char.T
            flags = with_flag(flags, ClipFlag.MISSING, deletions == lengths)
        has_unmatched_keys = self.data_changes.stale_keys and not has_flag(flags, ClipFlag.STALE).any()
        if self.data_changes.is_all_stale or has_unmatched_keys:
            flags = flags | np.uint8(ClipFlag.STALE)
        is_sample = dataset["clips"] < dataset["available_clips"] and not self.pending_count
        return counts.with_flags(flags, is_sample=is_sample, pending_clips=self.pending_count)

    def _is_output_language_known(self, spoken: str) -> bool:
        """Return whether the catalogue gives the output language for `spoken`, so it is not detected."""
        return self.get_support(spoken) is not None and not get_fallback_output_language(spoken)

    def _get_output_language(self, spoken: str) -> str:
        fallback = get_fallback_output_language(spoken) if self.get_support(spoken) is False else None
        return str(self.record["facts"].get("output_language") or fallback or spoken)


def list_label_columns(clips: Sequence[Clip]) -> list[str]:
    """Return the columns that a run on `clips` can be averaged or broken down by."""
    known = [name for name in LABEL_FIELDS if any(getattr(clip, name) for clip in clips)]
    extra_names = dict.fromkeys(name for clip in clips for name in clip.extra)
    return [*_KEY_FIELDS, *known, *map(_get_extra_name, extra_names)]


def find_run_directories(directory: Path) -> list[Path]:
    """Return `directory` if it holds a run, and otherwise its subdirectories that do."""
    if (directory / RECORD).exists():
        return [directory]
    return sorted(path.parent for path in directory.glob(f"*/{RECORD}"))


def load_runs(directory: str | os.PathLike[str]) -> list[Run]:
    """Return the runs in an evaluation's output `directory`, or the one in a system's directory."""
    runs = list(map(Run, find_run_directories(Path(directory))))
    if not runs:
        raise InputError(f"{directory} holds no runs. Give the output directory of `asr-atlas eval`.")
    return runs


def _get_extra_name(column: str) -> str:
    """Return the name in `Run.clips` of the user's extra `column`."""
    return f"extra_{column}" if column in _RESERVED_NAMES else column


def _count_lines(path: Path) -> int:
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(partial(file.read, _READ_BYTES), b""))
