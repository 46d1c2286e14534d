"""Keys that show what two clips have in common: their recording, their speaker or their text."""

import re
import unicodedata
from collections.abc import Hashable
from functools import cache
from typing import Literal

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.declarations import find_corpus

GroupField = Literal["audio", "recording", "speaker"]
GROUP_FIELDS: tuple[GroupField, ...] = ("audio", "recording", "speaker")

# "12" or "spk_03" denote different people in two corpora; a hash or a title of this length does not.
MIN_UNIQUE_NAME_LENGTH = 24
_SPLIT_WORDS = set("train training dev val valid validation test testing eval csv tsv json jsonl".split())
_UNKNOWN_LABELS = frozenset(["", "unknown", "none", "null", "na", "n/a", "nan", "-", "?"])
_NON_ALPHANUMERIC = re.compile(r"[\W_]+")


def is_unknown_label(label: str) -> bool:
    """Return whether a speaker or recording `label` stands for a missing value."""
    return label.casefold() in _UNKNOWN_LABELS


def get_group_name(clip: Clip, field: GroupField) -> str:
    """Return the recording or speaker of `clip`, or "" if it has none. A synthetic clip has no speaker."""
    if field != "recording" and clip.synthetic:
        return ""
    name = clip.recording if field == "recording" else clip.speaker
    return "" if is_unknown_label(name) else name


def get_exact_group_key(clip: Clip, field: GroupField) -> Hashable | None:
    """Return a key that is equal for clips that certainly have the same recording or speaker, or None."""
    name = get_group_name(clip, field)
    if not name or len(name) >= MIN_UNIQUE_NAME_LENGTH:
        return name or None
    corpus = strip_split_words(clip.corpus)
    return (corpus, name) if field == "recording" else (corpus, clip.language, name)


def get_group_key(clip: Clip, field: GroupField) -> Hashable | None:
    """Return a key that is equal for clips that must be assumed to have the same recording or speaker.

    Names are scoped to a declared corpus. Other corpora are named after their files, and one collection may
    span several files, so equal names match across all undeclared corpora.
    """
    name = get_group_name(clip, field)
    if find_corpus(clip.corpus) or len(name) >= MIN_UNIQUE_NAME_LENGTH:
        return get_exact_group_key(clip, field)
    return unicodedata.normalize("NFC", name).casefold() or None


@cache
def strip_split_words(corpus: str) -> str:
    """Return a key of the name `corpus` that is the same for calls_train.csv and calls-test.csv."""
    return " ".join(word for word in _NON_ALPHANUMERIC.split(corpus.casefold()) if word not in _SPLIT_WORDS)


def compute_text_key(text: str) -> str:
    """Return `text` without its case, accents, spaces and punctuation."""
    return _NON_ALPHANUMERIC.sub("", unicodedata.normalize("NFKD", text.casefold()))
