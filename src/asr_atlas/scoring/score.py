"""`score`: the pooled error rate of lists of texts."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import astuple, dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from ..text.languages import canonicalize_language
from ..text.normalizers import NormalizerChoice, get_normalizer
from .averages import Averaging
from .clips import ScoredClips, score_clips
from .counts import Counts, Unit
from .inputs import to_column, to_pairs, validate_indexes
from .intervals import RESAMPLES, compute_interval
from .protocol import Protocol, format_signature


@dataclass(frozen=True, kw_only=True)
class Score(Counts):
    """Pooled counts in one unit. `rate` is their error rate, as a fraction.

    Attributes:
        unit: The unit of the counts, `word` or `char`.
        signature: The normalizer, unit and averaging. Rates are comparable only if theirs are equal.
        skipped: The number of pairs that the normalizer's rules exclude.
        clips: The per-clip counts.
    """

    unit: Unit
    signature: str
    skipped: int
    clips: ScoredClips = field(repr=False, compare=False)
    # Counts the other unit on demand. None if the language has no words to count.
    _score_other_unit: Callable[[], ScoredClips] | None = field(default=None, repr=False, compare=False)

    @cached_property
    def wer(self) -> float | None:
        """The word error rate. None for empty references, and for an unspaced language scored in `char`."""
        return self._compute_rate("word")

    @cached_property
    def cer(self) -> float | None:
        """The character error rate, or None if the references are empty."""
        return self._compute_rate("char")

    def _compute_rate(self, unit: Unit) -> float | None:
        if unit == self.unit:
            return self.rate
        if self._score_other_unit is None:
            return None
        return Counts.from_rows(self._score_other_unit().get_counts(unit)).rate

    def interval(self, *, seed: int = 0, resamples: int = RESAMPLES) -> tuple[float, float] | None:
        """Return the 95% bootstrap interval of `rate`, or None if there is not enough data.

        It resamples speakers if they were given, and otherwise clips. At least five are required.
        """
        pooled = Averaging(self.clips, np.flatnonzero(~self.clips.skipped), ())
        estimate = pooled.estimate(self.clips.get_counts(self.unit))
        return estimate and compute_interval(estimate, self.unit, seed=seed, resamples=resamples)


def score(
    references: Iterable[str | Sequence[str]],
    predictions: Iterable[str],
    *,
    language: str,
    unit: Unit | None = None,
    normalizer: NormalizerChoice = "fair",
    speakers: Iterable[object] | None = None,
    equivalences: str | Path | None = None,
    sclite_braces: bool = False,
) -> Score:
    """Return the pooled error counts of `predictions` against `references`.

    Args:
        references: Per clip, a string or a list of valid strings.
        predictions: A string per clip; "" for an empty output.
        language: A BCP 47 tag.
        unit: `word` or `char`. The default is `char` for languages written without spaces, else `word`.
        normalizer: A normalizer's name, or a function from text to text.
        speakers: One label per clip, for `Score.interval`.
        equivalences: A file of further spellings that count as equal.
        sclite_braces: Read `{ a / b / @ }` in references as alternatives.

    Raises:
        InputError: The texts cannot be paired, or an argument is invalid.
    """
    validate_indexes(references=references, predictions=predictions, speakers=speakers)
    references, predictions = to_pairs(references, predictions)
    language = canonicalize_language(language)
    protocol = Protocol(normalizer, equivalences, unit, levels=(), sclite_braces=sclite_braces)
    unit = protocol.get_unit([language])
    columns = {"language": [language] * len(predictions)}
    if speakers is not None:
        columns["speaker"] = to_column("speakers", speakers, len(predictions))
    score_units = partial(score_clips, references, predictions, columns, protocol)
    clips = score_units(units=[unit])
    other_unit: Unit = "char" if unit == "word" else "word"
    signature = clips.signatures.get(language) or get_normalizer(normalizer, language, equivalences).signature
    return Score(
        *astuple(Counts.from_rows(clips.get_counts(unit))),
        unit=unit,
        signature=format_signature([signature], unit, protocol.averaging),
        skipped=int(clips.skipped.sum()),
        clips=clips,
        _score_other_unit=partial(score_units, units=[other_unit]) if protocol.has_words(language) else None,
    )
