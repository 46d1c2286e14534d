"""Finding and replacing speakers' names, local paths and credentials in fields that others will see."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import regex

from asr_atlas.corpora.group_keys import is_unknown_label
from asr_atlas.corpora.sharing import select_sharing_columns
from asr_atlas.utils.errors import format_values
from asr_atlas.utils.redaction import REDACTED, find_environment_secrets, find_secrets, is_secret_name, redact
from asr_atlas.utils.words import find_word_spans, fold_name, split_words

# Returns the pseudonym for a kind of value ("speaker", "name", "clip", "recording" or "path") and a value.
type PseudonymFactory = Callable[[str, str], str]

_ROLES = (
    "speaker spk talker participant informant patient client customer caller agent doctor interviewer "
    "interviewee reader narrator user person contributor annotator reviewer transcriber "
    "hablante locutor falante vorbitor sprecher locuteur".split()
)
# Words of a speaker label that identify nobody.
_GENERIC_WORDS = frozenset(_ROLES).union(
    "spkr subject voice host guest operator child adult female male man woman "
    "unknown none null nan anon anonymous other all mixed multiple various speakers "
    "default main native synthetic tts test train dev id mr mrs ms dr and the com org net edu gmail".split()
)
# These are part of a name, but are too common to be searched for alone.
_PARTICLES = frozenset("del dos das van von der den".split())
# Folded names of the columns that hold a person's name or email address.
_NAME_COLUMN = re.compile(
    rf"(?:extra)?(?:(?:{'|'.join(_ROLES)})\d*(?:s|(?:real|full|first|last)?name|email)?"
    r"|(?:real|full|first|last|given|family|sur|subject)name|email|apellidos?|prenume|姓名)"
)
# These columns may name a person, a file or anything else, so the cell decides.
_AMBIGUOUS_COLUMNS = frozenset("name nombre nome nom nume author autor".split())
_PERSON_NAME = regex.compile(r"\p{Lu}[\p{L}\p{M}'.-]*(?:,? [\p{L}\p{M}'.-]+){0,4}")
_HASH = re.compile(r"[0-9a-fA-F-]{12,}|(?=(?:[A-Za-z]*\d+[A-Za-z]+){3})[A-Za-z\d]+")
_MIN_WORD_LENGTH, _MIN_EMBEDDED_NAME_LENGTH = 3, 8
# "msilva" is an initial and a surname.
_MAX_INITIAL_COUNT, _MIN_AFFIXED_WORD_LENGTH = 2, 4
_fold_column = cache(fold_name)

_SPEAKERS, _PATHS, _CREDENTIALS = "speakers' names", "local paths", "credentials"
_PATH_CELL = re.compile(
    r"\s*['\"]?(?:file:/|[A-Za-z]:[\\/]|\\\\\w|(?:~[\w.-]*|\$HOME|%\w+%)[\\/]|/+[^/\s][^/]*/+[^/\s])"
)
# The start of a path in a transcript. It does not match "/laughs/" or "/k/a/t/".
_PATH_WORD = re.compile(r"(?<![\w/:])(?:/[\w.-]{3,}/[\w.-]|[A-Za-z]:[\\/]\w|\\\\\w+\\|~/\w|file:/)")
# This excludes one word between two slashes, which marks a phoneme or a noise.
_PATH_SEPARATORS = re.compile(r"\\|:/|~/|/[^/]+/[^/\s]")
# An API key with a vendor's prefix is at least this long. Other credentials follow a name and a separator.
_MIN_BARE_KEY_LENGTH = 19
_KEY_SEPARATOR = re.compile(r"[\s:=]")
_ORDINARY_WORD = re.compile(r"[^\W\d_]{1,12}[.,;!?]*")
_LONG_WORD = re.compile(rf"\S{{{_MIN_BARE_KEY_LENGTH},}}")


class NameMatch(NamedTuple):
    """A span of a text. `name` is the speaker label if `is_full_name`, and otherwise the folded word."""

    start: int
    stop: int
    name: str
    is_full_name: bool


def select_names(column: str, cells: Iterable[str]) -> Iterable[str]:
    """Return those `cells` of the column called `column` that are speaker labels or people's names."""
    key = _fold_column(column)
    if key in _AMBIGUOUS_COLUMNS:
        return filter(_PERSON_NAME.fullmatch, cells)
    return cells if _NAME_COLUMN.fullmatch(key) else ()


class NameIndex:
    """The speaker labels of a dataset that may be real names. Codes such as `spk03` or a hash are not."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._full_names: dict[str, str] = {}
        self._labels: set[str] = set()
        self._words: set[str] = set()
        self._max_word_count = self._max_length = 0
        for label in sorted(set(labels)):
            words = [] if _HASH.fullmatch(label) else split_words(label)
            name_words = [word for word in words if word.isalpha() and word not in _GENERIC_WORDS]
            long_words = [word for word in name_words if len(word) >= _MIN_WORD_LENGTH]
            is_short_name = len("".join(name_words)) > 1 and not any(map(str.isdigit, words))
            if not (long_words or is_short_name):
                continue
            self._labels.add(label)
            self._words.update(set(long_words) - _PARTICLES)
            self._max_word_count = max(self._max_word_count, len(words))
            self._max_length = max(self._max_length, sum(map(len, words)))
            # The label's order, and the two rotations that move a surname to the other end.
            for ordered in (words, words[-1:] + words[:-1], words[1:] + words[:1]):
                self._full_names.setdefault("".join(ordered), label)

    def find_names(self, text: str, *, include_words: bool) -> Iterator[NameMatch]:
        """Yield the full names in `text`, in any case, accents and separators, given name first or last.

        With `include_words`, also yield a given name or surname alone, or joined to initials.
        """
        if not self._full_names:
            return
        if text in self._labels:
            yield NameMatch(0, len(text), text, is_full_name=True)
            return
        words, index = split_words(text), 0
        while index < len(words):
            word_count, name = self._match_full_name(words, index)
            # In a sentence, a name as short as Li or Ro is more likely a word or a language tag.
            if not include_words and word_count == 1 and len(words[index]) < _MIN_WORD_LENGTH:
                name = ""
            is_full_name = bool(name)
            if not name and include_words and self._has_name_word(words[index]):
                name = words[index]
            if name:
                spans = find_word_spans(text)
                yield NameMatch(spans[index][0], spans[index + word_count - 1][1], name, is_full_name)
            index += word_count

    def _match_full_name(self, words: Sequence[str], start: int) -> tuple[int, str]:
        """Return the word count and label of the longest full name at `start`, or (1, "")."""
        longest, key = (1, ""), ""
        for count, word in enumerate(words[start : start + self._max_word_count + 1], 1):
            key += word
            if key in self._full_names:
                longest = count, self._full_names[key]
        return longest

    def _has_name_word(self, word: str) -> bool:
        """Return whether `word` is a name, a name with initials, or starts or ends with a long full name."""
        if word in self._words:
            return True
        if word.isdigit():
            return False
        for length in range(_MIN_AFFIXED_WORD_LENGTH, min(len(word), self._max_length + 1)):
            affixes = word[:length], word[-length:]
            if len(word) - length <= _MAX_INITIAL_COUNT and not self._words.isdisjoint(affixes):
                return True
            if length >= _MIN_EMBEDDED_NAME_LENGTH and not self._full_names.keys().isdisjoint(affixes):
                return True
        return False


class Anonymizer:
    """Replaces the speakers in `names`, paths and credentials consistently, and records in which columns."""

    def __init__(self, names: NameIndex, get_pseudonym: PseudonymFactory) -> None:
        self._index, self._get_pseudonym = names, get_pseudonym
        self._environment_secrets = find_environment_secrets()
        self._changed_columns: dict[str, dict[str, None]] = defaultdict(dict)
        self.replace_speaker = cache(self._replace_speaker)
        self.replace_label = cache(self._replace_label)
        self.replace_cell = cache(self._replace_cell)

    def has_full_name(self, text: str) -> bool:
        """Return whether `text` holds a whole speaker label that may be a real name."""
        return any(self._index.find_names(text, include_words=False))

    def is_private(self, text: str) -> bool:
        """Return whether `text` holds any part of a speaker's name, a local path or a credential."""
        return self._find_private_kind(text) is not None

    def replace_identifier(self, column: str, kind: str, value: str) -> str:
        """Return `value`, or a pseudonym of `kind` if it is private. Distinct values stay distinct."""
        if (private_kind := self._find_private_kind(value)) is None:
            return value
        self._changed_columns[private_kind][column] = None
        return self._get_pseudonym(kind, value)

    def replace_transcript(self, column: str, text: str) -> str:
        """Return `text` without local paths and credentials. Names stay, since they are what was spoken."""
        if _PATH_WORD.search(text) or any(map(self._has_credential, _LONG_WORD.findall(text))):
            return self._redact(column, text)
        return text

    def replace_extras(self, extra: Mapping[str, str]) -> dict[str, str]:
        """Return the extra columns `extra` with their names and cells replaced. Sharing values stay."""
        sharing_columns, _ = select_sharing_columns(tuple(extra))
        replaced = {}
        for column, cell in extra.items():
            name = self.replace_label("column names", column)
            replaced[name] = cell if column in sharing_columns else self.replace_cell(column, cell)
        return replaced

    def describe_changes(self) -> list[str]:
        """Return a sentence for each kind of private data that was replaced."""
        changes = self._changed_columns.items()
        return [f"Replaced {kind} in {format_values(columns, 20)}." for kind, columns in changes]

    def _replace_speaker(self, column: str, label: str) -> str:
        """Return the pseudonym of a speaker label. A label that means "unknown" stays."""
        if is_unknown_label(label.strip()):
            return label
        pseudonym = self._get_pseudonym("speaker", label)
        if pseudonym != label:
            self._changed_columns[_SPEAKERS][column] = None
        return pseudonym

    def _replace_label(self, column: str, text: str) -> str:
        """Return a corpus name, a title or a sentence without full names, local paths and credentials."""
        return self._replace_names(column, self._redact(column, text), include_words=False)

    def _replace_cell(self, column: str, cell: str) -> str:
        """Return a cell of an extra column without any part of a name, local paths and credentials."""
        if cell and _is_credential_column(column):
            self._changed_columns[_CREDENTIALS][column] = None
            return REDACTED
        if _PATH_CELL.match(cell):
            self._changed_columns[_PATHS][column] = None
            return self._get_pseudonym("path", cell)
        return self._replace_names(column, self._redact(column, cell), include_words=True)

    def _replace_names(self, column: str, text: str, *, include_words: bool) -> str:
        for match in reversed(list(self._index.find_names(text, include_words=include_words))):
            pseudonym = self._get_pseudonym("speaker" if match.is_full_name else "name", match.name)
            text = text[: match.start] + pseudonym + text[match.stop :]
            self._changed_columns[_SPEAKERS][column] = None
        return text

    def _redact(self, column: str, text: str) -> str:
        if (kind := self._find_redactable_kind(text)) is None:
            return text
        self._changed_columns[kind][column] = None
        return redact(text)

    def _find_private_kind(self, text: str) -> str | None:
        if _PATH_CELL.match(text):
            return _PATHS
        if any(self._index.find_names(text, include_words=True)):
            return _SPEAKERS
        return self._find_redactable_kind(text)

    def _find_redactable_kind(self, text: str) -> str | None:
        # `redact` is too slow to call for every cell, so cheaper tests come first.
        if self._has_credential(text):
            return _CREDENTIALS
        return _PATHS if _PATH_SEPARATORS.search(text) and redact(text) != text else None

    def _has_credential(self, text: str) -> bool:
        if any(secret in text for secret in self._environment_secrets):
            return True
        if len(text) < _MIN_BARE_KEY_LENGTH and not _KEY_SEPARATOR.search(text):
            return False
        # "The secret: love." is prose.
        return any("=" in text or not _ORDINARY_WORD.fullmatch(secret) for secret in find_secrets(text))


@cache
def _is_credential_column(column: str) -> bool:
    return is_secret_name("_".join(split_words(column)))
