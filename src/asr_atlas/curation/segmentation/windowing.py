"""Transcribing a recording in windows, and retrying the spans that the model skipped or looped on.

Whisper invents a period where a window cuts a sentence, and sometimes skips a sentence or loops. So words are
kept only up to the last sentence end before any such failure, and the next window starts there.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from asr_atlas.curation.segmentation.boundaries import find_boundary_between
from asr_atlas.curation.segmentation.timeline import (
    LONG_GAP_SECONDS,
    SKIPPED_SPEECH_SECONDS,
    AudioProfile,
    Span,
    Word,
    ends_sentence,
)

# Whisper accepts 30 s, but skips more sentences the fuller its window is.
_WINDOW_SECONDS = 24.0
_MIN_WINDOW_SECONDS = 6.0
_MARGIN_SECONDS = 0.2
# A pause this long is assumed to be a sentence end, so that its two sides can be transcribed in one batch.
_SENTENCE_PAUSE_SECONDS = 0.5
_MIN_PROGRESS_SECONDS = 1.0
_MAX_WORD_SECONDS = 1.2


@dataclass(frozen=True)
class _Task:
    """A span to transcribe, of which the first `window_seconds` are sent to the model next."""

    start: float
    end: float
    window_seconds: float = _WINDOW_SECONDS
    # Set for speech that the model has already skipped once.
    is_last_attempt: bool = False

    @property
    def window(self) -> Span:
        return round(self.start, 3), round(min(self.end, self.start + self.window_seconds), 3)

    def resume_at(self, start: float) -> "_Task":
        return _Task(start, self.end, is_last_attempt=self.is_last_attempt)


def transcribe_windows(
    audio: AudioProfile, transcribe: Callable[[list[Span]], list[list[Word]]]
) -> list[Word]:
    """Return the words of `audio` in order.

    `transcribe` takes windows and returns the words of each, timed from the start of the recording.
    """
    words: list[Word] = []
    tasks = [_Task(*part) for span in _merge_speech(audio) for part in _split_at_pauses(audio, *span)]
    while tasks:
        next_tasks = []
        for task, window_words in zip(tasks, transcribe([task.window for task in tasks]), strict=True):
            accepted, remaining = _accept_words(audio, task, window_words)
            words += accepted
            next_tasks += remaining
        tasks = next_tasks
    return sorted(words, key=lambda word: word.start)


def _merge_speech(audio: AudioProfile) -> list[Span]:
    """Return the padded spans of speech, merged across all but long gaps."""
    spans: list[Span] = []
    for start, end in audio.find_spans(0, audio.seconds, is_speech=True):
        if spans and start - spans[-1][1] < LONG_GAP_SECONDS:
            start, _ = spans.pop()
        spans.append((start, end))
    return [
        (max(0.0, start - _MARGIN_SECONDS), min(audio.seconds, end + _MARGIN_SECONDS)) for start, end in spans
    ]


def _split_at_pauses(audio: AudioProfile, start: float, end: float) -> Iterator[Span]:
    """Yield parts of one window each where the pauses allow it, and longer parts elsewhere."""
    cursor = start
    while end - cursor > _WINDOW_SECONDS:
        center = cursor + _WINDOW_SECONDS / 2
        pause_start, pause_end = audio.find_longest_pause(center, cursor + _WINDOW_SECONDS)
        if pause_end - pause_start >= _SENTENCE_PAUSE_SECONDS:
            yield start, pause_start + _MARGIN_SECONDS
            start = cursor = pause_end - _MARGIN_SECONDS
        else:
            cursor = center
    yield start, end


def _accept_words(audio: AudioProfile, task: _Task, words: list[Word]) -> tuple[list[Word], list[_Task]]:
    """Return the reliable `words` of the window of `task`, and the tasks for the rest of its span."""
    start, end = task.window
    skipped = _find_skipped_spans(audio, words, start, end)
    is_looping = any(word.looping for word in words)
    is_truncated = task.start + task.window_seconds < task.end
    if not (skipped or is_looping or is_truncated):
        return words, []

    # First choice: continue from the last sentence end before the failure or the end of the window.
    reliable_until = start if is_looping else min((span_start for span_start, _ in skipped), default=end)
    reliable = [word for word in words if word.start < reliable_until]
    for accepted, resume_time in _find_sentence_ends(audio, reliable, end, is_before_skip=bool(skipped)):
        if resume_time >= start + _MIN_PROGRESS_SECONDS:
            return accepted, [task.resume_at(resume_time)]
    # Second choice: retry a failed window at half its length.
    if (skipped or is_looping) and end - start > _MIN_WINDOW_SECONDS + _MIN_PROGRESS_SECONDS:
        return [], [replace(task, start=start, window_seconds=max(_MIN_WINDOW_SECONDS, (end - start) / 2))]

    # Last choice: accept the words, cut inside a sentence if necessary, and retry skipped speech once.
    remaining = []
    if is_truncated:
        end = _find_forced_cut(audio, words, (start + end) / 2, end - _MIN_PROGRESS_SECONDS / 2)
        words = [word for word in words if (word.start + word.end) / 2 < end]
        remaining.append(task.resume_at(end))
    if words and not task.is_last_attempt:
        skipped = _find_skipped_spans(audio, words, start, end)
        remaining += [_Task(*span, is_last_attempt=True) for span in skipped]
    return words, remaining


def _find_skipped_spans(audio: AudioProfile, words: Sequence[Word], start: float, end: float) -> list[Span]:
    # The tokens of one word may lie on both sides of a skipped sentence.
    word_ends = [min(word.end, word.start + _MAX_WORD_SECONDS) for word in words]
    gaps = zip([start, *word_ends], [*(word.start for word in words), end], strict=True)
    return [gap for gap in gaps if audio.measure_speech(*gap) >= SKIPPED_SPEECH_SECONDS]


def _find_sentence_ends(
    audio: AudioProfile, words: list[Word], window_end: float, *, is_before_skip: bool
) -> Iterator[tuple[list[Word], float]]:
    """Yield the words up to each clean sentence end and the time at which to resume, the last end first."""
    if is_before_skip and words and ends_sentence(words[-1].text, ""):
        # The word before a skipped sentence often extends into it, but the pause between them is detectable.
        last = words[-1]
        latest = min(window_end, last.end + LONG_GAP_SECONDS / 2)
        pause_start, pause_end = audio.find_longest_pause(last.start + _MARGIN_SECONDS, latest)
        if pause_end - pause_start >= _SENTENCE_PAUSE_SECONDS and pause_start < last.end + _MARGIN_SECONDS:
            yield [*words[:-1], replace(last, end=pause_start)], pause_end - _MARGIN_SECONDS
    for index in reversed(range(1, len(words))):
        if ends_sentence(words[index - 1].text, words[index].text):
            boundary = find_boundary_between(audio, words[index - 1], words[index])
            if boundary.is_clean:
                yield words[:index], boundary.start


def _find_forced_cut(audio: AudioProfile, words: Sequence[Word], earliest: float, latest: float) -> float:
    """Return the clearest gap between `words` from `earliest` to `latest`, or else the quietest time."""
    boundaries = (find_boundary_between(audio, *pair) for pair in pairwise(words))
    if candidates := [boundary for boundary in boundaries if earliest <= boundary.start <= latest]:
        return max(candidates, key=lambda boundary: (boundary.pause_seconds, boundary.wide_depth)).start
    time, _ = audio.find_quietest(earliest, latest, _MARGIN_SECONDS)
    return time
