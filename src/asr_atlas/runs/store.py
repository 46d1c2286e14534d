"""The stored output of a run: one transcript line per clip, and the finished chunks of long clips."""

import logging
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from asr_atlas.audio.waveform import AudioError
from asr_atlas.corpora.clip import Clip, ClipKey
from asr_atlas.utils.formatting import format_count
from asr_atlas.utils.hashing import compute_digest
from asr_atlas.utils.jsonl import JsonlLog

logger = logging.getLogger(__name__)

TRANSCRIPTS = "transcripts.jsonl"
# Transcripts of clips that have changed, left the selection or await translation, kept for reuse.
UNUSED_TRANSCRIPTS = "set-aside.jsonl"
CACHED_CHUNKS = "pieces.jsonl"

LABEL_FIELDS = ("domain", "split", "speaker", "sex", "age", "recording", "text_language", "text_origin")
# Written only if they are not empty.
_OPTIONAL_FIELDS = (*LABEL_FIELDS, "alternatives", "license", "synthetic", "extra")
_REQUIRED_KEYS = frozenset(["id", "language", "corpus", "reference", "prediction"])
# The inference time between two fsync calls, each of which takes longer than a very fast batch.
_SYNC_INTERVAL_SECONDS = 0.02


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """A clip's transcript or, if `prediction` is None, its error. The field names are stored keys."""

    prediction: str | None = None
    error: str | None = None
    duration: float | None = None
    # The clip's share of its batch's time. None if the transcript of identical audio was reused.
    seconds: float | None = None
    audio_digest: str = ""
    # The audio's cache key. While it is unchanged, the file is not hashed again.
    audio_stamp: str = ""
    # A defect in the audio that did not prevent decoding.
    audio_warning: str | None = None
    # With a translator: the recognizer's text, and the part of `seconds` that translating it took.
    untranslated: str | None = None
    translation_seconds: float | None = None

    @property
    def file_digest(self) -> str:
        """`audio_digest` without the span and the channel."""
        return self.audio_digest.partition("@")[0]


type TranscriptLine = dict[str, Any]
type Batch = Sequence[tuple[Clip, Outcome]]
type BatchCallback = Callable[[Batch], None]
# A language and an audio digest. Clips with equal keys share one transcript.
type AudioKey = tuple[str, str]


def open_transcript_log(path: Path) -> JsonlLog:
    """Return the log of transcript lines at `path`, which need not exist."""
    remedy = "Delete that line, and rerun the evaluation to transcribe its clip again."
    return JsonlLog(path, required_keys=_REQUIRED_KEYS, remedy=remedy)


def read_transcript_lines(path: Path) -> Iterator[TranscriptLine]:
    """Yield the lines of `path`, without a last one that a crash truncated."""
    return open_transcript_log(path).read()


def get_line_key(line: TranscriptLine) -> ClipKey:
    """Return the key of the clip that `line` describes."""
    return line["corpus"], line["language"], line["id"]


def parse_outcome(line: TranscriptLine) -> Outcome:
    """Return the outcome that `line` stores."""
    return Outcome(**{name: line[name] for name in Outcome.__slots__ if name in line})


def build_line(clip: Clip, outcome: Outcome) -> TranscriptLine:
    """Return the line that stores `clip` and its `outcome`."""
    line: TranscriptLine = {"id": clip.id, "language": clip.language, "corpus": clip.corpus}
    line["reference"] = clip.text
    line |= {name: getattr(outcome, name) for name in Outcome.__slots__}
    if outcome.untranslated is None:
        del line["untranslated"], line["translation_seconds"]
    if outcome.audio_warning is None:
        del line["audio_warning"]
    line |= {name: value for name in _OPTIONAL_FIELDS if (value := getattr(clip, name))}
    line["audio"] = str(clip.audio)
    if clip.start is not None:
        line |= {"start": clip.start, "end": clip.end}
    if clip.channel is not None:
        line["channel"] = clip.channel
    return line


def get_clip_cache_key(clip: Clip) -> str:
    """Return the `Outcome.audio_stamp` of `clip`, without reading its audio."""
    return clip.audio.get_cache_key() + _format_span_suffix(clip)


def compute_clip_digest(clip: Clip, content: Path | bytes) -> str:
    """Return the `Outcome.audio_digest` of `clip`, whose audio file is `content`."""
    return compute_digest(content) + _format_span_suffix(clip)


def _format_span_suffix(clip: Clip) -> str:
    span = "" if clip.start is None else f"@{clip.start}:{clip.end}"
    return span if clip.channel is None else f"{span}@channel{clip.channel}"


def find_valid_outcome(clip: Clip, candidates: Sequence[Outcome]) -> Outcome | None:
    """Return the one of `candidates` that was made from the current audio of `clip`, or None."""
    try:
        cache_key = get_clip_cache_key(clip)
        for outcome in candidates:
            if outcome.audio_stamp == cache_key:
                return outcome
        # A copied or touched file has a new cache key, but the same content.
        digest = compute_clip_digest(clip, clip.audio.fetch())
    except (OSError, AudioError):
        return None
    matches = [outcome for outcome in candidates if outcome.audio_digest == digest]
    return replace(matches[0], audio_stamp=cache_key) if matches else None


def has_stored_text(directory: Path) -> bool:
    """Return whether the run in `directory` has any text from its system: a transcript or a chunk's."""
    logs = (read_transcript_lines(directory / name) for name in (TRANSCRIPTS, UNUSED_TRANSCRIPTS))
    return (directory / CACHED_CHUNKS).exists() or any(map(_has_text, chain.from_iterable(logs)))


def _has_text(line: TranscriptLine) -> bool:
    return line["prediction"] is not None or line.get("untranslated") is not None


class ChunkCache:
    """The text and time of the finished chunks of long clips, so that none is transcribed or billed twice."""

    def __init__(self, directory: Path) -> None:
        self._log = JsonlLog(directory / CACHED_CHUNKS, skip_corrupt=True)
        self._lock = Lock()
        self.entries = {key: (text, seconds) for key, text, seconds in self._log.read()}

    def add(self, key: str, text: str, seconds: float) -> None:
        """Store one chunk for a resumed run. Thread-safe."""
        with self._lock:
            self._log.append([(key, text, seconds)], sync=False)


class ResumeState(NamedTuple):
    """The stored output that affects how a run's remaining clips are transcribed."""

    known_texts: dict[AudioKey, str]
    chunk_cache: ChunkCache
    # Clips that failed earlier while others succeeded. Their failures do not suggest a broken system.
    retried_keys: Set[ClipKey]


class TranscriptStore:
    """The stored outcomes that are valid for the selected `clips`. The caller has locked `directory`.

    Attributes:
        outcomes: The outcome of each selected clip that is finished.
        untranslated: The outcome of each selected clip that has a transcript but no translation.
        has_text: The result of `has_stored_text` when the store was opened.
    """

    def __init__(self, directory: Path, clips: Sequence[Clip]) -> None:
        self._directory, self._clips = directory, clips
        self._log = open_transcript_log(directory / TRANSCRIPTS)
        self._unused_log = open_transcript_log(directory / UNUSED_TRANSCRIPTS)
        self.outcomes: dict[ClipKey, Outcome] = {}
        self.untranslated: dict[ClipKey, Outcome] = {}
        # Every stored outcome with text, except a clip's only one if that is in `outcomes`.
        self._unused: dict[ClipKey, list[Outcome]] = {}
        self._failed_keys: set[ClipKey] = set()

        for log in (self._log, self._unused_log):
            for line in log.read():
                if _has_text(line):
                    self._unused.setdefault(get_line_key(line), []).append(parse_outcome(line))
                elif log is self._log:
                    self._failed_keys.add(get_line_key(line))
        self.has_text = bool(self._unused) or (directory / CACHED_CHUNKS).exists()
        for clip in clips:
            key = clip.key
            candidates = self._unused.get(key)
            if not candidates or not (outcome := find_valid_outcome(clip, candidates)):
                continue
            if outcome.prediction is None:
                self.untranslated[key] = outcome
            else:
                self.outcomes[key] = outcome
                if len(candidates) == 1:
                    del self._unused[key]
        self._may_have_unused_lines = bool(self._unused)

    def build_resume_state(self, *, has_translator: bool) -> ResumeState:
        """Return the state of every stored clip, including those that have changed or are not selected."""
        unused = ((key, outcome) for key, outcomes in self._unused.items() for outcome in outcomes)
        known_texts = {
            (language, outcome.audio_digest): text
            for (_, language, _), outcome in chain(unused, self.outcomes.items())
            if (text := outcome.untranslated if has_translator else outcome.prediction) is not None
        }
        retried_keys = self._failed_keys if self.has_text else set()
        return ResumeState(known_texts, ChunkCache(self._directory), retried_keys)

    def restrict_to(self, clips: Sequence[Clip]) -> None:
        """Reduce the selection to `clips`, which must all have an outcome."""
        self._clips = clips
        self.outcomes = {clip.key: self.outcomes[clip.key] for clip in clips}
        self._may_have_unused_lines = True

    def rewrite(self) -> None:
        """Leave exactly the selected clips in the file, in dataset order, with their current references."""
        if self._may_have_unused_lines:
            self._move_unused_lines()
            self._may_have_unused_lines = False
        self._log.rewrite(
            build_line(clip, outcome) for clip in self._clips if (outcome := self.outcomes.get(clip.key))
        )

    @contextmanager
    def open_appender(self) -> Iterator[BatchCallback]:
        """Yield a thread-safe function that adds a batch to `outcomes` and to the file."""
        lock, unsynced_seconds = Lock(), 0.0

        def append_batch(batch: Batch) -> None:
            nonlocal unsynced_seconds
            with lock:
                self.outcomes.update((clip.key, outcome) for clip, outcome in batch)
                unsynced_seconds += sum(outcome.seconds or 0.0 for _, outcome in batch)
                sync = unsynced_seconds >= _SYNC_INTERVAL_SECONDS
                append_lines((build_line(clip, outcome) for clip, outcome in batch), sync)
                if sync:
                    unsynced_seconds = 0.0

        with self._log.open_appender() as append_lines:
            yield append_batch

    def _move_unused_lines(self) -> None:
        """Move the lines of `_log` that are not in `outcomes` to `_unused_log`, unless they have no text."""

        def get_version(line: TranscriptLine) -> tuple[ClipKey, str]:
            return get_line_key(line), line.get("audio_digest", "")

        used = {(key, outcome.audio_digest) for key, outcome in self.outcomes.items()}
        lines = filter(_has_text, self._log.read())
        moved = {get_version(line): line for line in lines if get_version(line) not in used}
        if not moved:
            return
        kept = (line for line in self._unused_log.read() if get_version(line) not in moved)
        self._unused_log.rewrite(chain(kept, moved.values()))
        if count := sum(key not in self.untranslated for key, _ in moved):
            logger.info(
                "Moved %s to %s: their clips changed or are no longer selected.",
                format_count(count, "earlier transcript"),
                self._unused_log.path,
            )
