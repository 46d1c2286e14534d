"""Segmenting recordings into a dataset of draft clips. The model's output is cached, so a rerun resumes."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import batched, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm import tqdm

from asr_atlas.audio.decoding import decode
from asr_atlas.audio.sources import AudioFile
from asr_atlas.audio.vad import SpeechDetector
from asr_atlas.audio.waveform import SAMPLE_RATE, AudioError, Waveform
from asr_atlas.corpora.build_output import BuildOutput
from asr_atlas.corpora.card import CardFields
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.metadata import METADATA_FILE
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.curation.columns import FLAG_REASONS, FLAGS
from asr_atlas.curation.measurement import sum_durations
from asr_atlas.curation.segmentation.boundaries import cut_into_segments
from asr_atlas.curation.segmentation.flags import Flag, find_flags, find_repeated_texts
from asr_atlas.curation.segmentation.timeline import AudioProfile, Span, Word, join_words
from asr_atlas.curation.segmentation.windowing import transcribe_windows
from asr_atlas.runs.directory import lock_directory
from asr_atlas.runs.flags import DRAFTED_BY
from asr_atlas.systems.checkpoint import Checkpoint, find_checkpoint
from asr_atlas.systems.options import ModelOptions
from asr_atlas.tables.grid import Grid
from asr_atlas.text.languages import canonicalize_language
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.hashing import compute_digest, compute_json_digest
from asr_atlas.utils.jsonl import SharedJsonlLog
from asr_atlas.utils.paths import AUDIO_SUFFIXES

if TYPE_CHECKING:
    from asr_atlas.curation.segmentation.word_timing import WhisperWordTimer

logger = logging.getLogger(__name__)

_MEDIA_SUFFIXES = AUDIO_SUFFIXES | {".avi", ".flv", ".m4v", ".m4b", ".mpg", ".mpeg", ".mts", ".ts", ".wmv"}
_CACHE_DIRECTORY = ".segments"
# Increment it when cuts or flags change, so that cached drafts are rebuilt from the cached words.
_DRAFT_VERSION = 1


@dataclass(frozen=True)
class Recording:
    """A media file, with its `name` inside the given directory and its `source`, such as a TV channel."""

    path: Path
    name: str
    source: str


@dataclass(frozen=True)
class _Draft:
    start: float
    end: float
    text: str
    flags: list[Flag]


@dataclass(frozen=True)
class SegmentationResult:
    """The clips of the readable recordings, and an error message for each of the others."""

    clips: Sequence[Clip]
    failures: Sequence[str]

    def build_table(self) -> Grid:
        """Return the count and the duration of all clips, and of those with each kind of flag."""
        by_kind: dict[str, list[Clip]] = {}
        for clip in self.clips:
            for kind in clip.extra[FLAGS].split(", "):
                by_kind.setdefault(f"flagged: {kind}" if kind else "not flagged", []).append(clip)
        groups = [("all", self.clips), *sorted(by_kind.items(), key=lambda group: -len(group[1]))]
        rows = [[name, f"{len(clips):,}", f"{sum_durations(clips) / 60:,.1f}"] for name, clips in groups]
        return Grid(["Clips", "Count", "Minutes"], rows)


def segment_recordings(
    paths: Sequence[Path],
    output_directory: Path,
    model: str,
    language: str,
    *,
    options: ModelOptions | None = None,
    max_seconds: float = 10.0,
    corpus: str | None = None,
    overwrite: bool = False,
) -> SegmentationResult:
    """Cut recordings into draft clips and write them as a dataset. A rerun resumes, and adds new recordings.

    Args:
        paths: Audio or video files, or directories of them.
        output_directory: Receives the dataset and the cache.
        model: The Hub id or the path of a Whisper checkpoint.
        language: The spoken language.
        options: The model's revision, device and batch size.
        max_seconds: Every clip is shorter than this.
        corpus: The corpus name; by default that of `output_directory`.
        overwrite: Replace a dataset that was made from other recordings or settings.
    """
    if not 2 <= max_seconds <= 30:
        raise InputError(Option("max_seconds"), f" is {max_seconds:g}; use 2 to 30.")
    language, corpus = canonicalize_language(language), corpus or output_directory.resolve().name
    recordings = find_recordings(paths, output_directory)
    BuildOutput(output_directory, overwrite=overwrite).prepare_replacement()
    options = options or ModelOptions()
    checkpoint = find_checkpoint(model, options.revision)
    if checkpoint.config.get("model_type") != "whisper":
        raise InputError(Option("model", model), " gives no word timestamps. Use a Whisper model.")
    cache_directory = output_directory / _CACHE_DIRECTORY
    model_name = Path(model).name
    segmenter = _Segmenter(checkpoint, options, language, corpus, model_name, max_seconds, cache_directory)
    settings = [checkpoint.full_revision, language, max_seconds, corpus]
    digests = {recording.name: _compute_digest_if_readable(recording.path) for recording in recordings}

    with lock_directory(cache_directory):
        history = SharedJsonlLog(cache_directory / "history.jsonl")
        runs = [entry for _, entry in history.read_new()]
        # A run that only adds recordings to those of the last run may rewrite the dataset.
        is_extension = (
            runs and runs[-1]["settings"] == settings and runs[-1]["recordings"].items() <= digests.items()
        )
        if (output_directory / METADATA_FILE).exists() and not (is_extension or overwrite):
            remedy = "Use another ", Option("out"), ", or ", Option("overwrite", True), "."
            raise InputError(f"{output_directory} holds clips of other recordings or settings. ", *remedy)
        result = segmenter.segment(recordings)
        if not result.clips:
            raise InputError(f"No recording could be read. {result.failures[0]}")
        digests = {clip.recording: digests[clip.recording] for clip in result.clips}
        history.append([{"settings": settings, "recordings": digests}])
        note = f"Cut from {len(digests):,} recordings, with drafts by `{model_name}`."
        card = CardFields(title=corpus, notes=[note])
        write_dataset(result.clips, output_directory, card, overwrite=overwrite, replace_build=True)
    return result


def find_recordings(paths: Sequence[Path], output_directory: Path) -> list[Recording]:
    """Return the files among `paths`, and the media files in its directories except `output_directory`.

    With several `paths`, a recording's source is the name of its directory among them. With one, it is the
    name of the subdirectory that contains the recording.
    """
    recordings = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist. Give audio or video files, or directories of them.")
        if not path.is_dir():
            recordings.append(Recording(path, path.name, ""))
            continue
        prefix = (path.resolve().name,) if len(paths) > 1 else ()
        for file in _list_media_files(path, output_directory.resolve()):
            parts = prefix + file.relative_to(path).parts
            recordings.append(Recording(file, "/".join(parts), parts[0] if len(parts) > 1 else ""))
    if not recordings:
        raise InputError(f"There are no audio or video files in {format_values(list(map(str, paths)))}.")
    for name, count in Counter(recording.name for recording in recordings).items():
        if count > 1:
            raise InputError(f"Two recordings are called {name!r}. Give a directory above both instead.")
    return recordings


def _list_media_files(directory: Path, excluded: Path) -> list[Path]:
    files = [
        file
        for file in sorted(directory.rglob("*"))
        if file.is_file() and not any(part.startswith(".") for part in file.relative_to(directory).parts)
        if excluded == directory.resolve() or excluded not in file.resolve().parents
    ]
    if ignored := [file.name for file in files if file.suffix.lower() not in _MEDIA_SUFFIXES]:
        logger.info("Not audio or video, by their names: %s.", format_values(ignored, 3))
    return [file for file in files if file.suffix.lower() in _MEDIA_SUFFIXES]


def _compute_digest_if_readable(path: Path) -> str:
    try:
        return compute_digest(path)
    except PermissionError:
        return ""  # The segmenter reports the file, and continues with the others.


@dataclass
class _Segmenter:
    """Segments recordings with one model, which it loads only if a window is not in the cache."""

    checkpoint: Checkpoint
    options: ModelOptions
    language: str
    corpus: str
    model_name: str
    max_seconds: float
    cache_directory: Path

    @cached_property
    def _detector(self) -> SpeechDetector:
        return SpeechDetector()

    @cached_property
    def _word_timer(self) -> "WhisperWordTimer":
        from asr_atlas.curation.segmentation.word_timing import WhisperWordTimer
        from asr_atlas.systems.adapters.whisper import load_whisper

        whisper = load_whisper(self.checkpoint, self.options)
        if not whisper.resolve_language(self.language).supported:
            message = "%s does not list %r, so it detects each draft's language."
            logger.warning(message, self.checkpoint.source, self.language)
        return WhisperWordTimer(whisper, self.language)

    def segment(self, recordings: Sequence[Recording]) -> SegmentationResult:
        drafts: list[tuple[Recording, _Draft]] = []
        failures = []
        for recording in tqdm(recordings, "Segmenting", unit="recording", leave=False, disable=None):
            try:
                drafts += [(recording, draft) for draft in self._load_drafts(recording.path)]
            except (AudioError, PermissionError) as error:
                failures.append(f"{recording.path}: {error}")
        for index, other_index in find_repeated_texts([draft.text for _, draft in drafts]).items():
            _, draft = drafts[index]
            draft.flags.append(("repeated", f"the same words are in {_format_clip_id(*drafts[other_index])}"))
        return SegmentationResult(list(starmap(self._build_clip, drafts)), failures)

    def _load_drafts(self, path: Path) -> list[_Draft]:
        """Return the drafts of the recording at `path`, computing what its log does not have."""
        cache_key = compute_json_digest([compute_digest(path), self.checkpoint.full_revision, self.language])
        log = SharedJsonlLog(self.cache_directory / f"{cache_key}.jsonl")
        entries = [entry for _, entry in log.read_new()]
        cut_settings = [_DRAFT_VERSION, self.max_seconds]
        for entry in entries:
            if entry.get("cut_by") == cut_settings:
                return [_Draft(**fields) for fields in entry["drafts"]]
        waveform = decode(path)
        speech = self._detector.find_spans(waveform, math.inf)
        audio = AudioProfile(waveform, [(start / SAMPLE_RATE, end / SAMPLE_RATE) for start, end in speech])
        cached_words = {tuple(entry["window"]): entry["words"] for entry in entries if "window" in entry}

        def transcribe(windows: list[Span]) -> list[list[Word]]:
            pending = [window for window in windows if window not in cached_words]
            for batch in self._transcribe_batches(waveform, pending):
                log.append({"window": window, "words": words} for window, words in batch.items())
                cached_words.update(batch)
            return [[Word(**fields) for fields in cached_words[window]] for window in windows]

        words = transcribe_windows(audio, transcribe)
        drafts = [
            _Draft(round(span.start, 3), round(span.end, 3), join_words(span.words), find_flags(audio, span))
            for span in cut_into_segments(audio, words, self.max_seconds)
        ]
        log.append([{"cut_by": cut_settings, "drafts": list(map(asdict, drafts))}])
        return drafts

    def _transcribe_batches(self, waveform: Waveform, windows: list[Span]) -> Iterator[dict[Span, list[Any]]]:
        """Yield the words of each batch of `windows` as JSON, timed from the start of `waveform`."""
        # `self._word_timer` loads the model, so it is not accessed if there are no windows.
        batches = list(batched(windows, self._word_timer.batch_size)) if windows else []
        for batch in tqdm(batches, "Transcribing", unit="batch", leave=False, disable=None, delay=2):
            parts = [waveform[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)] for start, end in batch]
            yield {
                (start, end): [
                    asdict(word) | {"start": start + word.start, "end": min(start + word.end, end)}
                    for word in words
                ]
                for (start, end), words in zip(batch, self._word_timer.time_words(parts), strict=True)
            }

    def _build_clip(self, recording: Recording, draft: _Draft) -> Clip:
        return Clip(
            id=_format_clip_id(recording, draft),
            audio=AudioFile(recording.path),
            text=draft.text,
            language=self.language,
            corpus=self.corpus,
            domain=recording.source,
            recording=recording.name,
            start=draft.start,
            end=draft.end,
            duration=round(draft.end - draft.start, 3),
            text_origin="machine",
            extra={
                FLAGS: ", ".join(kind for kind, _ in draft.flags),
                FLAG_REASONS: "; ".join(f"{kind}: {evidence}" for kind, evidence in draft.flags),
                DRAFTED_BY: self.model_name,
            },
        )


def _format_clip_id(recording: Recording, draft: _Draft) -> str:
    return f"{recording.name}@{round(1000 * draft.start):08d}"
