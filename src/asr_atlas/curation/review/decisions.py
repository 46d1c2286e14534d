"""The reviewers' decisions on each clip, the log that stores them, and the agreement between reviewers."""

import logging
import threading
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from asr_atlas.corpora.build_output import BuildOutput
from asr_atlas.corpora.card import CardFields
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.metadata import METADATA_FILE
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.curation.columns import REVIEW
from asr_atlas.results.formatting import ABSENT
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.jsonl import SharedJsonlLog

logger = logging.getLogger(__name__)

# "type" saves unconfirmed text, "review" confirms a decision, and "settle" resolves a dispute.
type Action = Literal["review", "settle", "type"]

MAX_CHARACTERS = 10_000
REJECTION_REASONS = ("overlap", "music", "disfluency", "foreign speech", "bad cut", "no speech", "promotion")
_LOG_FILE = "review.log"
# A hyphen or an apostrophe inside a word is part of its spelling, and so is Catalan's middle dot.
_WORD = regex.compile(r"\p{Han}|[^\W\p{Han}]+(?:[-'·.,][^\W\p{Han}]+)*|\p{S}|%")


@dataclass(frozen=True, slots=True)
class Decision:
    """One reviewer's transcript of a clip, or their reason for rejecting it."""

    reviewer: str
    text: str = ""
    rejection: str = ""

    @property
    def words(self) -> list[str]:
        """The words of the transcript, without case and punctuation."""
        text = self.text.replace("İ", "i").replace("’", "'").lower()
        return list(_WORD.findall(unicodedata.normalize("NFC", text)))

    def agrees_with(self, other: "Decision") -> bool:
        """Return whether both decisions reject the clip, or both keep it with the same words."""
        if self.rejection or other.rejection:
            return bool(self.rejection and other.rejection)
        return self.words == other.words


@dataclass(slots=True)
class ClipReview:
    """The review state of one clip. `decisions` and `unconfirmed_texts` are keyed by reviewer."""

    decisions: dict[str, Decision] = field(default_factory=dict)
    settlement: Decision | None = None
    unconfirmed_texts: dict[str, str] = field(default_factory=dict)

    @property
    def status(self) -> Literal["unreviewed", "reviewed once", "agreed", "disputed", "settled"]:
        """The value of the clip's `review` column."""
        if self.settlement:
            return "settled"
        if len(self.decisions) < 2:
            return "reviewed once" if self.decisions else "unreviewed"
        first, *others = self.decisions.values()
        return "agreed" if all(map(first.agrees_with, others)) else "disputed"

    @property
    def final_decision(self) -> Decision | None:
        """The decision that goes into the dataset, or None while the clip is unreviewed or disputed."""
        if self.status in ("reviewed once", "agreed"):
            return next(iter(self.decisions.values()))
        return self.settlement

    def needs_reviewer(self, reviewer: str, *, settling: bool) -> bool:
        """Return whether to show the clip to `reviewer`, who sees only disputes when `settling`."""
        if settling:
            return self.status == "disputed"
        return reviewer not in self.decisions and len(self.decisions) < 2 and not self.settlement


class Review:
    """A review of `clips`, stored as a log in `directory`. Several processes can work on it at once.

    `write` puts the reviewed dataset in the same directory, with `overwrite` and `sources` as for
    `write_dataset`. `states` has the state of each clip, and `status_counts` the number in each status.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        directory: Path,
        *,
        overwrite: bool = False,
        sources: Sequence[object] = (),
    ) -> None:
        if (directory / METADATA_FILE).exists() and not (directory / _LOG_FILE).exists() and not overwrite:
            remedy = "Use another ", Option("out"), ", or ", Option("overwrite", True), "."
            raise InputError(f"{directory} holds a dataset that no review wrote. ", *remedy)
        BuildOutput(directory, sources, overwrite=overwrite).prepare_replacement()
        self.clips = clips
        self.states = [ClipReview() for _ in clips]
        self.status_counts: Counter[str] = Counter(unreviewed=len(clips))
        self._directory = directory
        self._write_dataset = partial(write_dataset, overwrite=overwrite, replace_build=True, sources=sources)
        self._indices = {_get_log_key(clip): index for index, clip in enumerate(clips)}
        self._log, self._lock = SharedJsonlLog(directory / _LOG_FILE), threading.Lock()
        self._unknown_keys: set[tuple[str, ...]] = set()
        self.refresh()
        if self._unknown_keys:
            if not any(state.decisions or state.unconfirmed_texts for state in self.states):
                problem = f"{self._log.path} is the review of other clips."
                raise InputError(f"{problem} Use another ", Option("out"), ".")
            message = "%s reviewed clips are no longer in the dataset; %s keeps them."
            logger.warning(message, len(self._unknown_keys), _LOG_FILE)
        # Creating the log marks the directory as that of a review.
        self._log.append([])

    def refresh(self) -> None:
        """Apply the log entries that any reviewer has added since the last call."""
        with self._lock:
            for line_number, entry in self._log.read_new():
                try:
                    self._apply_entry(entry)
                except (KeyError, TypeError) as error:
                    location = f"{self._log.path}, line {line_number}"
                    raise InputError(f"{location} is not a review entry. Correct or delete it.") from error

    def record(self, index: int, action: Action, reviewer: str, text: str, rejection: str = "") -> None:
        """Log `reviewer`'s `text` or `rejection` for the clip at `index`. It is on disk on return."""
        if len(text) > MAX_CHARACTERS:
            raise InputError(f"A transcript may have {MAX_CHARACTERS:,} characters at most.")
        if rejection not in ("", *REJECTION_REASONS):
            raise InputError(f"A clip is rejected for one of: {', '.join(REJECTION_REASONS)}.")
        if action != "type":
            text = "" if rejection else " ".join(unicodedata.normalize("NFC", text).split())
            if not (text or rejection):
                raise InputError("The transcript is empty. Type what is said, or reject the clip.")
        entry = {"clip": _get_log_key(self.clips[index]), "action": action, "reviewer": reviewer}
        time = datetime.now(UTC).isoformat(timespec="seconds")
        self._log.append([{**entry, "text": text, "rejection": rejection, "time": time}])
        self.refresh()

    def find_next_index(self, reviewer: str, after: int, *, settling: bool) -> int | None:
        """Return the index of the next clip past `after` that needs `reviewer`, wrapping around, or None."""
        self.refresh()
        for step in range(1, len(self.clips) + 1):
            index = (after + step) % len(self.clips)
            if self.states[index].needs_reviewer(reviewer, settling=settling):
                return index
        return None

    def build_reviewed_clips(self) -> list[Clip]:
        """Return all but the rejected clips. An unreviewed or disputed one keeps its text and origin."""
        self.refresh()
        reviewed = []
        for clip, state in zip(self.clips, self.states, strict=True):
            # The status from an earlier review stays until this one has a decision.
            if state.decisions or state.settlement or not clip.extra.get(REVIEW):
                clip = replace(clip, extra={**clip.extra, REVIEW: state.status})
            decision = state.final_decision
            if decision and decision.rejection:
                continue
            if decision:
                alternatives = clip.alternatives if decision.text == clip.text else ()
                clip = replace(clip, text=decision.text, text_origin="human", alternatives=alternatives)
            reviewed.append(clip)
        return reviewed

    def write(self) -> list[Clip]:
        """Write the reviewed clips as a dataset, and return them."""
        clips = self.build_reviewed_clips()
        note = f"Review rejected {len(self.clips) - len(clips):,} of {len(self.clips):,} clips."
        card = CardFields(title=self._directory.resolve().name, notes=[note])
        self._write_dataset(clips, self._directory, card)
        return clips

    def _apply_entry(self, entry: dict[str, Any]) -> None:
        key = tuple(entry["clip"])
        if key not in self._indices:
            self._unknown_keys.add(key)
            return
        state = self.states[self._indices[key]]
        decision = Decision(entry["reviewer"], entry["text"], entry["rejection"])
        if entry["action"] == "type":
            state.unconfirmed_texts[decision.reviewer] = decision.text
            return
        self.status_counts[state.status] -= 1
        state.unconfirmed_texts.pop(decision.reviewer, None)
        if entry["action"] == "settle":
            state.settlement = decision
        elif state.decisions.get(decision.reviewer) != decision:
            # A changed decision reopens a settled dispute.
            state.decisions[decision.reviewer], state.settlement = decision, None
        self.status_counts[state.status] += 1


def _get_log_key(clip: Clip) -> tuple[str, ...]:
    """Return the key and duration of `clip`. After new segmentation, the same id may denote other audio."""
    return (*clip.key, "" if clip.duration is None else f"{clip.duration:.2f}")


class Agreement(NamedTuple):
    """The agreement between the first two reviewers of each clip. An undefined value is None."""

    clip_count: int
    same_decision: float | None = None
    # Cohen's kappa for keeping against rejecting.
    kappa: float | None = None
    # Among the clips that both kept: the share with the same words, and word edits over the mean length.
    same_words: float | None = None
    word_difference: float | None = None


def compute_agreement(states: Sequence[ClipReview]) -> Agreement:
    """Return the agreement on those of `states` that have two decisions, ignoring settlements."""
    pairs = [list(state.decisions.values())[:2] for state in states if len(state.decisions) > 1]
    if not pairs:
        return Agreement(0)
    rejected = [(bool(first.rejection), bool(second.rejection)) for first, second in pairs]
    observed = sum(first == second for first, second in rejected) / len(pairs)
    first_rate, second_rate = (sum(column) / len(pairs) for column in zip(*rejected, strict=True))
    expected = first_rate * second_rate + (1 - first_rate) * (1 - second_rate)
    kept = [(first, second) for first, second in pairs if not (first.rejection or second.rejection)]
    distances = [Levenshtein.distance(first.words, second.words) for first, second in kept]
    word_count = sum(len(first.words) + len(second.words) for first, second in kept) / 2
    return Agreement(
        clip_count=len(pairs),
        same_decision=observed,
        kappa=(observed - expected) / (1 - expected) if expected < 1 else None,
        same_words=distances.count(0) / len(kept) if kept else None,
        word_difference=sum(distances) / word_count if word_count else None,
    )


def build_review_table(states: Sequence[ClipReview]) -> Grid:
    """Return the number of clips in each status and of each rejection, and the reviewers' agreement."""
    statuses = Counter(state.status for state in states)
    decisions = (state.final_decision for state in states)
    rejections = Counter(decision.rejection for decision in decisions if decision and decision.rejection)
    rows = [[f"Clips {status}", f"{count:,}"] for status, count in sorted(statuses.items())]
    rows += [[f"Rejected for {reason}", f"{count:,}"] for reason, count in rejections.most_common()]
    agreement = compute_agreement(states)
    if agreement.clip_count:
        for label, value, spec in (
            ("Cross-checked clips", agreement.clip_count, ","),
            ("Same decision to keep or reject", agreement.same_decision, ".1%"),
            ("Cohen's kappa of that decision", agreement.kappa, ".2f"),
            ("Same words, where both kept the clip", agreement.same_words, ".1%"),
            ("Words that differ", agreement.word_difference, ".1%"),
        ):
            rows.append([label, ABSENT if value is None else format(value, spec)])
    return Grid(["Review", "Value"], rows)
