"""The terms under which a clip may be shared, from its corpus name, its columns and its directories."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.declarations import Corpus, find_corpus, get_corpora
from asr_atlas.utils.words import fold_name, split_words

logger = logging.getLogger(__name__)

# An extra column that restricts a clip whatever its corpus is called. It survives splitting and rebuilding.
SHARING_COLUMN = "sharing"
OPEN, TEXT_ONLY, CLOSED = "open", "text only", "closed"

# Folded names of the extra columns that may hold a corpus name.
_CORPUS_COLUMNS = frozenset("corpus corpusname dataset datasetname source sourcedataset subset".split())
# Words that are added to a corpus name to denote a split, a version or a copy of it.
_QUALIFIERS = frozenset(
    "train training dev val valid validation test testing eval evaluation set split subset sample part all "
    "full v ver version rev release new old final clean cleaned fixed raw copy backup "
    "corpus data dataset asr benchmark audio wav wavs clips segments metadata manifest transcripts "
    "k khz pt ro nan tw csv tsv json jsonl xlsx parquet zip tar gz tgz".split()
)
# Copies of Common Voice have many names, but keep its file names or its `up_votes` column.
_COMMON_VOICE_CLIP = re.compile(r"common_voice_[\w-]+_\d+")


class Terms(NamedTuple):
    """The `corpus` whose terms apply to a clip and, if it is closed, the `reason` that they apply."""

    corpus: Corpus
    reason: str = ""


class _ClosedName(NamedTuple):
    """One folded name of a closed `corpus` or of its collection."""

    key: str
    corpus: Corpus
    # Whether unrelated data may have this name too.
    is_common_word: bool
    # Whether this is the corpus's `name`, and not its title, an alias or its collection.
    is_primary: bool


class _Match(NamedTuple):
    """A closed `corpus` that a text names. `is_certain` means that all its other words are qualifiers."""

    corpus: Corpus
    is_certain: bool

    def build_terms(self, subject: str, *, is_overridable: bool = True) -> Terms:
        """Return the corpus's terms. `subject` describes the text that matched."""
        reason = f"{subject} names the closed corpus {self.corpus.title}. If it is unrelated data of your own"
        override = f"rename that or add a {SHARING_COLUMN!r} column with the value {OPEN!r}"
        return Terms(self.corpus, f"{reason}, {override if is_overridable else 'give it another name'}")


def find_terms(
    corpus: str, language: str, clip_id: str, audio: str, extra: Mapping[str, str]
) -> Terms | None:
    """Return the strictest terms that a clip's fields imply, or None for unrestricted, undeclared data.

    `audio` is the location of the clip's audio, and `extra` holds its extra columns.
    """
    declared = find_corpus(corpus)
    if declared and declared.closed:
        return _Match(declared, is_certain=True).build_terms(repr(corpus), is_overridable=False)
    sharing_columns, corpus_columns = select_sharing_columns(tuple(extra))
    values = {" ".join(extra[column].lower().split()) for column in sharing_columns} - {""}
    # A declared open corpus is identified by its exact name, wherever its files are.
    for name in [*([] if declared else [corpus]), *(extra[column] for column in corpus_columns)]:
        match = _match_name(name, language)
        if match and (match.is_certain or OPEN not in values):
            return match.build_terms(repr(name), is_overridable=not match.is_certain)
    if closing_values := values - {OPEN, TEXT_ONLY}:
        return _build_column_terms(corpus, min(closing_values))
    if not declared and OPEN not in values:
        directory, _, file_name = audio.replace("\\", "/").rpartition("/")
        if terms := _match_directory(directory, language) or _match_file_name(file_name, language):
            return terms
    open_corpus = declared or _find_open_corpus(corpus)
    if open_corpus and not open_corpus.may_rehost:
        return Terms(open_corpus)
    if extra.get("up_votes") or _COMMON_VOICE_CLIP.search(f"{clip_id} {audio}"):
        return Terms(get_corpora()["common-voice"])
    if TEXT_ONLY in values:
        return _build_column_terms(corpus, TEXT_ONLY)
    return Terms(declared) if declared else None


def find_clip_terms(clip: Clip, location: str | None = None) -> Terms | None:
    """Return `find_terms` of the fields of `clip`. `location` replaces that of its audio."""
    audio = str(clip.audio) if location is None else location
    return find_terms(clip.corpus, clip.language, clip.id, audio, clip.extra)


def is_closed(terms: Terms | None) -> bool:
    """Return whether `terms` forbid sharing both the audio and the text."""
    return terms is not None and terms.corpus.closed


def may_rehost(terms: Terms | None) -> bool:
    """Return whether `terms` permit sharing the audio."""
    return terms is None or terms.corpus.may_rehost


def is_declared_public(corpus: str, license: str, domain: str) -> bool:
    """Return whether a clip with these fields is of a declared open corpus, whose labels are public already.

    A user's file may also be called mls.csv, but only the corpus's reader sets its `license` and `domain`.
    """
    declared = find_corpus(corpus)
    return bool(declared and not declared.closed and license == declared.license and domain)


@lru_cache(maxsize=64)
def select_sharing_columns(columns: tuple[str, ...]) -> tuple[list[str], list[str]]:
    """Return those of the extra `columns` that hold sharing values, and those that may hold a corpus name."""
    keys = {column: fold_name(column).removeprefix("extra") for column in columns}
    sharing_columns = [column for column, key in keys.items() if key == SHARING_COLUMN]
    return sharing_columns, [column for column, key in keys.items() if key in _CORPUS_COLUMNS]


def set_sharing(extra: Mapping[str, str], value: str) -> dict[str, str]:
    """Return a copy of `extra` with `value` in its sharing columns, or in a new one."""
    sharing_columns, _ = select_sharing_columns(tuple(extra))
    return {**extra, **dict.fromkeys(sharing_columns or [SHARING_COLUMN], value)}


def record_sharing(clip: Clip) -> Mapping[str, str]:
    """Return the extra columns of `clip`, with any restriction that a stored row would otherwise lose.

    A stored row has no audio path, which may be all that identifies a closed corpus or Common Voice.
    """
    terms = find_clip_terms(clip)
    if terms is None or terms.corpus.may_rehost or terms.corpus is find_corpus(clip.corpus):
        return clip.extra
    if not terms.corpus.closed:
        return set_sharing(clip.extra, TEXT_ONLY)
    return clip.extra if is_closed(find_clip_terms(clip, "")) else set_sharing(clip.extra, CLOSED)


def find_closed_locations(sources: Iterable[str], languages: Collection[str]) -> list[str]:
    """Return the locations of `sources` (paths or Hub ids) that name a closed corpus in one of `languages`.

    Each ends in a slash, and can be passed to `find_terms` as `audio`.
    """
    locations = []
    for source in sources:
        path = os.path.expanduser(source)  # noqa: PTH111 - Path raises for an unknown user
        locations += [os.path.abspath(path), os.path.realpath(path)] if os.path.lexists(path) else [source]  # noqa: PTH100
    directories = dict.fromkeys(location.replace("\\", "/") for location in locations)
    return [f"{path}/" for path in directories if any(_match_directory(path, tag) for tag in languages)]


def restrict_by_source(clips: list[Clip], source: str) -> list[Clip]:
    """Return `clips`, with `sharing=closed` added where only the path or Hub id `source` implies it.

    A manifest may be in a closed corpus's directory while its audio, or a derived dataset, is elsewhere.
    """
    if not (locations := find_closed_locations([source], {clip.language for clip in clips})):
        return clips
    restricted, reasons = [], []
    for clip in clips:
        terms = next(filter(is_closed, (find_clip_terms(clip, location) for location in locations)), None)
        if terms and not is_closed(find_clip_terms(clip, "")):
            reasons.append(terms.reason)
            clip = replace(clip, extra=set_sharing(clip.extra, CLOSED))
        restricted.append(clip)
    for reason in dict.fromkeys(reasons):
        logger.info("%s is treated as closed: %s.", source, reason)
    return restricted


@cache
def _build_column_terms(corpus: str, value: str) -> Terms:
    """Return the terms that `value`, which is not `OPEN`, states in the sharing column of `corpus`."""
    closed, origin = value != TEXT_ONLY, "the dataset's author"
    declaration = Corpus(name=corpus, title=corpus, closed=closed, rehost_audio=False, origin=origin)
    reason = (
        f"its {SHARING_COLUMN!r} column has the value {value!r}. Every value other than {OPEN!r}, "
        f"{TEXT_ONLY!r} or an empty cell means {CLOSED!r}"
    )
    return Terms(declaration, reason if closed else "")


@cache
def _get_open_corpora() -> dict[str, Corpus]:
    return {fold_name(corpus.name): corpus for corpus in get_corpora().values() if not corpus.closed}


@cache
def _find_open_corpus(name: str) -> Corpus | None:
    return _get_open_corpora().get(fold_name(name))


@cache
def _get_closed_names() -> list[_ClosedName]:
    """Return the names of the closed corpora, then those of their collections."""
    names, collections = [], []
    for corpus in [corpus for corpus in get_corpora().values() if corpus.closed]:
        common_keys = set(map(fold_name, corpus.common_words))
        for key in dict.fromkeys(map(fold_name, [corpus.name, corpus.title, *corpus.aliases])):
            if key not in _get_open_corpora():
                names.append(_ClosedName(key, corpus, key in common_keys, key == fold_name(corpus.name)))
        if key := fold_name(corpus.collection):
            collection = corpus.model_copy(update={"name": corpus.collection, "title": corpus.collection})
            collections.append(_ClosedName(key, collection, key in common_keys, is_primary=False))
    return names + collections


@cache
def _get_name_pattern(include_common_words: bool) -> re.Pattern[str]:
    """Return a pattern that finds any closed name in a folded text, as a fast test before matching words."""
    keys = (name.key for name in _get_closed_names() if include_common_words or not name.is_common_word)
    return re.compile("|".join(keys))


@lru_cache(maxsize=4096)
def _match_directory(path: str, language: str) -> Terms | None:
    """Return the terms of a closed corpus that a component of `path` names. The home prefix is ignored."""
    for component in reversed(f"{path}/".removeprefix(f"{Path.home().as_posix()}/").split("/")):
        if match := _match_name(component, language):
            return match.build_terms(f"{component!r} in its path")
    return None


def _match_file_name(name: str, language: str) -> Terms | None:
    # `_match_name` also tests this, but distinct file names would evict the entries of its cache.
    if not _get_name_pattern(include_common_words=False).search(fold_name(name)):
        return None
    match = _match_name(name, language, include_common_words=False)
    return match.build_terms("an audio file's name") if match else None


@lru_cache(maxsize=4096)
def _match_name(text: str, language: str, *, include_common_words: bool = True) -> _Match | None:
    """Return the closed corpus that `text` names, for clips in `language`."""
    if not _get_name_pattern(include_common_words).search(fold_name(text)):
        return None
    words = split_words(text)
    # The open corpus camoes-si begins with the name of a closed collection.
    open_runs = [run for key in _get_open_corpora() for run in _find_word_runs(words, key)]
    matches = []
    for name in _get_closed_names():
        if name.is_common_word and not include_common_words:
            continue
        has_language = language.partition("-")[0] in {tag.partition("-")[0] for tag in name.corpus.languages}
        for run in _find_word_runs(words, name.key):
            if any(set(run) < set(open_run) for open_run in open_runs):
                continue
            other_words = [*words[: run.start], *words[run.stop :]]
            is_whole_text = all(word.isdigit() or word in _QUALIFIERS for word in other_words)
            is_prefix = has_language and run.start == 0
            if not name.is_common_word or (name.is_primary and (is_whole_text or is_prefix)):
                matches.append(_Match(name.corpus, is_certain=is_whole_text))
            elif is_whole_text and has_language:
                matches.append(_Match(name.corpus, is_certain=False))
    return max(matches, key=lambda match: match.is_certain, default=None)


def _find_word_runs(words: Sequence[str], key: str) -> Iterator[range]:
    """Yield the indices of each run of consecutive `words` whose concatenation is `key`."""
    for start in range(len(words)):
        remainder, stop = key, start
        while remainder and stop < len(words) and remainder.startswith(words[stop]):
            remainder, stop = remainder.removeprefix(words[stop]), stop + 1
        if not remainder:
            yield range(start, stop)
