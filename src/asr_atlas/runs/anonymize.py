"""What a stored run may reveal: its closed clips, and pseudonyms for its speakers, ids and corpora."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from asr_atlas.benchmarks.ages import AGE_BAND, find_age_band
from asr_atlas.corpora import sharing
from asr_atlas.corpora.anonymizer import Anonymizer, NameIndex, select_names
from asr_atlas.corpora.declarations import find_corpus
from asr_atlas.runs.record import DatasetRecord
from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.utils.hashing import compute_json_digest

# The columns that the leaderboard groups by. Pseudonymous counts omit any column that is not listed.
_LABEL_COLUMNS = ("language", "corpus", "domain", "split", "sex", "text_language", "text_origin")
# Often file names or personal names. Intervals and paired tests need only their equality.
_IDENTIFIER_COLUMNS = ("id", "speaker", "recording")
# Identifies a row as Common Voice's, whose terms restrict only the audio.
_COMMON_VOICE_COLUMN = "up_votes"

type Columns = Mapping[str, Sequence[Any]]


def find_row_terms(columns: Columns, row: int) -> sharing.Terms | None:
    """Return the sharing terms of one row of `Run.clips`."""
    return _find_terms(columns, row, _select_extra_columns(columns), None)


def find_closed_rows(columns: Columns, sources: Sequence[str] = ()) -> list[int]:
    """Return the indices of the closed rows of `columns`, which are a run's clips or its counts' columns.

    `sources` are the run's datasets. If there is only one, its path may identify a closed corpus.
    """
    extras = _select_extra_columns(columns)
    locations: list[str | None] = [None]
    if len(sources) == 1:
        locations += sharing.find_closed_locations(sources, set(columns["language"]))

    def is_closed(row: int) -> bool:
        return any(sharing.is_closed(_find_terms(columns, row, extras, location)) for location in locations)

    return list(filter(is_closed, range(len(columns["id"]))))


def has_sharing_columns(columns: Columns) -> bool:
    """Return whether one of the user's extra `columns` can make a row closed."""
    return any(name != _COMMON_VOICE_COLUMN for name in _select_extra_columns(columns))


def _select_extra_columns(columns: Columns) -> Columns:
    sharing_columns, corpus_columns = sharing.select_sharing_columns(tuple(columns))
    names = {*sharing_columns, *corpus_columns, _COMMON_VOICE_COLUMN} - {"corpus"}
    return {name: cells for name, cells in columns.items() if name in names}


def _find_terms(columns: Columns, row: int, extras: Columns, location: str | None) -> sharing.Terms | None:
    audio = location or (columns["audio"][row] if "audio" in columns else "")
    corpus, language, clip_id = columns["corpus"][row], columns["language"][row], columns["id"][row]
    return sharing.find_terms(corpus, language, clip_id, audio, {name: extras[name][row] for name in extras})


class NumberedPseudonyms:
    """A `PseudonymFactory` that numbers the values of each kind. `originals` is the inverse mapping."""

    def __init__(self) -> None:
        self.originals: dict[str, str] = {}
        self._pseudonyms: dict[tuple[str, str], str] = {}
        self._counts: Counter[str] = Counter()

    def reserve(self, kind: str, values: Iterable[str]) -> None:
        """Number `values` in sorted order, so that their numbers do not depend on the order of use."""
        pseudonyms = _number_values(values, kind)
        self._pseudonyms |= {(kind, value): pseudonym for value, pseudonym in pseudonyms.items()}
        self._counts[kind] = len(pseudonyms)

    def __call__(self, kind: str, value: str) -> str:
        """Return the pseudonym of `value`, such as "speaker-3" for the `kind` "speaker"."""
        if (kind, value) not in self._pseudonyms:
            self._counts[kind] += 1
            self._pseudonyms[kind, value] = f"{kind}-{self._counts[kind]}"
        self.originals[self._pseudonyms[kind, value]] = value
        return self._pseudonyms[kind, value]


def build_anonymizer(tables: Iterable[Columns], pseudonyms: NumberedPseudonyms) -> Anonymizer:
    """Return an anonymizer for the speakers in `tables`, which are the columns of runs' counts."""
    names = {name for table in tables for column in table for name in select_names(column, table[column])}
    pseudonyms.reserve("speaker", names)
    return Anonymizer(NameIndex(names), pseudonyms)


def build_corpus_pseudonyms(dataset: DatasetRecord) -> dict[str, str]:
    """Return a pseudonym for each corpus of `dataset` that may be named after a path of the user's."""
    if dataset["benchmark"]:
        return {}
    names = [subset["corpus"] for subset in dataset["corpora"]]
    custom = [name for name in names if (declared := find_corpus(name)) is None or declared.name != name]
    # The sizes are published anyway, and distinguish the pseudonyms of different test sets.
    sizes = sorted((subset["language"], subset["split"], subset["clips"]) for subset in dataset["corpora"])
    return _number_values(custom, f"corpus-{compute_json_digest(sizes)[:4]}")


def pseudonymize_counts(
    clips: ScoredClips, protocol: Protocol, corpora: Mapping[str, str]
) -> tuple[ScoredClips, Protocol]:
    """Return counts and a protocol that give the same results, with only coarse labels and pseudonyms.

    `corpora` maps corpus names to pseudonyms. An extra column is kept only if `protocol` averages over it.
    """
    columns = {name: clips.columns[name] for name in _LABEL_COLUMNS if name in clips.columns}
    columns["corpus"] = [corpora.get(name, name) for name in columns["corpus"]]
    # An exact age, with a sex and a corpus, may identify a person.
    if ages := clips.columns.get(AGE_BAND) or clips.columns.get("age"):
        bands = {age: find_age_band(age) for age in set(ages)}
        columns[AGE_BAND] = [bands[age] for age in ages]
    columns |= _pseudonymize_identifiers(clips)
    levels, expected = list(protocol.levels), protocol.expected
    for depth, level in enumerate(protocol.levels):
        if level in columns:
            continue
        is_innermost = depth == len(levels) - 1
        pseudonyms = _number_values([*clips.columns[level], *(expected if is_innermost else ())], "group")
        levels[depth] = f"level_{depth + 1}"
        columns[levels[depth]] = [pseudonyms.get(value, "") for value in clips.columns[level]]
        if is_innermost:
            expected = tuple(pseudonyms[group] for group in expected)
    return replace(clips, columns=columns), replace(protocol, levels=tuple(levels), expected=expected)


def _pseudonymize_identifiers(clips: ScoredClips) -> dict[str, list[str]]:
    rows_by_corpus = defaultdict(list)
    for row, corpus in enumerate(clips.corpora.tolist()):
        rows_by_corpus[corpus].append(row)
    columns = {name: [""] * len(clips) for name in _IDENTIFIER_COLUMNS if name in clips.columns}
    for rows in rows_by_corpus.values():
        # Runs on the same clips share the prefix, so runs on other clips cannot be paired by accident.
        prefix = compute_json_digest(sorted(clips.columns["id"][row] for row in rows))[:8]
        for name, cells in columns.items():
            values = clips.columns[name]
            pseudonyms = _number_values((values[row] for row in rows), prefix)
            for row in rows:
                cells[row] = pseudonyms.get(values[row], "")
    return columns


def _number_values(values: Iterable[str], prefix: str) -> dict[str, str]:
    # Numbers preserve the sort order, on which the bootstrap depends. A hash could be reversed by guessing.
    distinct = sorted({value for value in values if value.strip()})
    width = len(str(len(distinct)))
    return {value: f"{prefix}-{number:0{width}}" for number, value in enumerate(distinct, 1)}
