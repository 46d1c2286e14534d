"""The time-aligned data of a recording: its words, its speech activity and its signal level."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asr_atlas.audio.waveform import SAMPLE_RATE, Waveform, get_duration, pad_waveform

# A start and an end in seconds.
type Span = tuple[float, float]

# A longer gap in the speech is not transcribed, since the model would hallucinate words for it.
LONG_GAP_SECONDS = 2.0
# This much speech between two words means that the model has skipped some.
SKIPPED_SPEECH_SECONDS = 0.8

_CLOSING_MARKS = "\"'»«”“’)]」』） "
_SENTENCE_MARKS = tuple(".!?…。！？؟।")
_CLAUSE_MARKS = tuple(",;:—–，、；：")
_FRAME_RATE = 100
_FRAME_SAMPLES = SAMPLE_RATE // _FRAME_RATE
_BLOCK_SAMPLES = 6000 * _FRAME_SAMPLES


@dataclass(frozen=True, slots=True, kw_only=True)
class Word:
    """A transcribed word, whose `text` includes its punctuation and any preceding space."""

    text: str
    start: float
    end: float
    # The mean log-probability of its tokens.
    confidence: float = 0.0
    # The language detected for its sentence, if that is clearly not the expected one.
    foreign: str = ""
    # Whether the model looped in the window that contains it.
    looping: bool = False


def join_words(words: Sequence[Word]) -> str:
    """Return the text of `words`, with single spaces."""
    return " ".join("".join(word.text for word in words).split())


def ends_sentence(text: str, following: str) -> bool:
    """Return whether the word `text` ends a sentence, given the `following` word, which may be empty."""
    text, following = text.strip().rstrip(_CLOSING_MARKS), following.strip()
    if not text.endswith(".") or not following:
        return text.endswith(_SENTENCE_MARKS)
    # A period ends no sentence after an initial (J. Bond) or an ordinal (3. Mai), or before lowercase.
    stem = text.rstrip(".")
    is_abbreviated = (len(stem) == 1 and stem.isupper()) or (len(stem) <= 2 and stem.isdigit())
    return not is_abbreviated and not following[0].islower()


def ends_clause(text: str) -> bool:
    """Return whether the word `text` ends in a comma or a stronger mark."""
    return text.rstrip(_CLOSING_MARKS).endswith(_SENTENCE_MARKS + _CLAUSE_MARKS)


class AudioProfile:
    """The power of `waveform` in 10 ms frames, and its `speech` spans. Times are seconds; levels are dBFS."""

    def __init__(self, waveform: Waveform, speech: Sequence[Span]) -> None:
        self.seconds = get_duration(waveform)
        framed = pad_waveform(waveform)[: max(len(waveform) // _FRAME_SAMPLES, 1) * _FRAME_SAMPLES]
        # In blocks, because `var` copies its input.
        blocks = np.split(framed, range(_BLOCK_SAMPLES, len(framed), _BLOCK_SAMPLES))
        self._power = np.concatenate([block.reshape(-1, _FRAME_SAMPLES).var(axis=1) for block in blocks])
        self._is_speech = np.zeros(len(self._power), bool)
        for start, end in speech:
            self._is_speech[self._get_frames(start, end)] = True
        self.speech_level = _to_decibels(float(self._power[self._is_speech].mean()) if speech else 0.0)

    def measure_speech(self, start: float, end: float) -> float:
        """Return the seconds of speech between `start` and `end`."""
        return float(self._is_speech[self._get_frames(start, end)].sum()) / _FRAME_RATE

    def measure_level(self, start: float, end: float, percentile: float) -> float:
        """Return a `percentile` of the frame levels between `start` and `end`."""
        power = np.sort(self._power[self._get_frames(start, end)])
        return _to_decibels(power[round((len(power) - 1) * percentile / 100)])

    def find_spans(self, start: float, end: float, *, is_speech: bool) -> list[Span]:
        """Return the spans of speech, or of non-speech, between `start` and `end`."""
        frames = self._get_frames(start, end)
        edges = np.flatnonzero(np.diff(self._is_speech[frames] == is_speech, prepend=False, append=False))
        times = np.minimum((edges + frames.start) / _FRAME_RATE, self.seconds).tolist()
        return list(zip(times[::2], times[1::2], strict=True))

    def find_longest_pause(self, start: float, end: float) -> Span:
        """Return the longest span of non-speech between `start` and `end`, or an empty span."""
        pauses = self.find_spans(start, end, is_speech=False)
        return max(pauses, key=lambda pause: pause[1] - pause[0], default=(start, start))

    def find_quietest(self, start: float, end: float, width: float) -> tuple[float, float]:
        """Return the center and level of the quietest `width` seconds, with a center in `start`..`end`."""
        frames = self._get_frames(start - width / 2, end + width / 2)
        power = self._power[frames].astype(np.float64)
        size = min(round(width * _FRAME_RATE), len(power))
        means = np.convolve(power, np.full(size, 1 / size), mode="valid")
        best = int(means.argmin())
        center = (frames.start + best + size / 2) / _FRAME_RATE
        return min(max(center, start), end), _to_decibels(means[best])

    def _get_frames(self, start: float, end: float) -> slice:
        first = min(max(0, round(start * _FRAME_RATE)), len(self._power) - 1)
        return slice(first, max(first + 1, round(end * _FRAME_RATE)))


def _to_decibels(power: float) -> float:
    return 10 * math.log10(power + 1e-10)
