"""The tables of `Results.to_pandas`."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd

from asr_atlas.results.caveats import format_labels
from asr_atlas.results.ranking import RankedSystem, Ranking
from asr_atlas.results.scores import SystemScores
from asr_atlas.results.systems import ScoredSystem, ScoredSystems
from asr_atlas.scoring.clips import ClipFlag, has_flag
from asr_atlas.scoring.comparison import Comparison, PairedTest
from asr_atlas.scoring.counts import ERRORS, LENGTH, CountRows
from asr_atlas.scoring.grouping import Floats
from asr_atlas.scoring.protocol import Protocol

_COUNT_NAMES = ("substitutions", "deletions", "insertions", "reference_length")
# Text is read as a type if every cell matches. JSON's grammar of numbers keeps "007" and "+34" as text.
_TYPE_PATTERNS = {
    "int": re.compile(r"-?(0|[1-9][0-9]{0,17})"),
    "float": re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?([eE][-+]?[0-9]+)?"),
    "bool": re.compile(r"true|false", re.IGNORECASE),
}
_PARSERS: dict[str, Callable[[str], object]] = {
    "int": int,
    "float": float,
    "bool": lambda cell: cell.lower() == "true",
    "json": json.loads,
    "date": date.fromisoformat,
    "datetime": datetime.fromisoformat,
}


def build_systems_frame(
    systems: Iterable[tuple[RankedSystem, SystemScores]], comparison: Comparison
) -> pd.DataFrame:
    """Return a row for each of `systems`, which are those of `comparison` in its order."""
    rows = []
    for (system, scores), rank in zip(systems, comparison["systems"], strict=True):
        low, high = system.interval or (np.nan, np.nan)
        error_rate: dict[str, Any] = dict(system.error_rate or {})
        rows.append(
            {"system": system.name, "rank": rank["rank"], "wer": scores["wer"], "cer": scores["cer"]}
            | {"unit": comparison["unit"], "low": low, "high": high}
            | {name: error_rate.get(name) for name in ("errors", *_COUNT_NAMES)}
            | {"clips": scores["clips"], "rtfx": system.timing.rtfx}
            | {"caveats": format_labels(system.caveats), "signature": scores["signature"]}
        )
    return pd.DataFrame(rows).astype({"rank": "Int64", "wer": float, "cer": float, "rtfx": float})


def build_pairs_frame(pairs: Sequence[PairedTest]) -> pd.DataFrame:
    """Return a row for each of `pairs`."""
    rows = [{**pair, **dict(zip(("low", "high"), pair["interval"] or (), strict=False))} for pair in pairs]
    numbers = ["difference", "low", "high", "p_value", "p_holm"]
    frame = pd.DataFrame(rows, columns=["first", "second", *numbers, "different", "clips", "note"])
    return frame.astype({**dict.fromkeys(numbers, float), "different": "boolean"})


def build_clips_frame(ranking: Ranking, scored: ScoredSystems, originals: Mapping[str, Any]) -> pd.DataFrame:
    """Return a row for each clip of each system of `scored`, in the order of `ranking`.

    `originals` is the result of `collect_distinct_values`, and restores the dtypes of those columns.
    """
    systems = [scored.by_name[system.name] for system in ranking.systems]
    frames = [_tabulate_clips(system, scored.protocol, originals) for system in systems]
    return pd.concat(frames, ignore_index=True)


def collect_distinct_values(frames: Sequence[pd.DataFrame]) -> dict[str, Any]:
    """Return an array of the distinct values of each column and named index of `frames`, except objects."""
    labels = pd.concat(frames)
    columns = {name: labels.index.get_level_values(name) for name in labels.index.names if name}
    columns.update(labels.items())
    # NumPy objects and nested Arrow types may be unhashable, and may be audio.
    return {
        str(name): column.drop_duplicates().array
        for name, column in columns.items()
        if column.dtype.type not in (np.object_, list, dict, bytes)
    }


def _tabulate_clips(system: ScoredSystem, protocol: Protocol, originals: Mapping[str, Any]) -> pd.DataFrame:
    """A run that has only counts has no texts, and a failed clip has no `prediction`."""
    counts, texts = system.counts, system.load_texts()
    if system.run:
        system.run.release_clips()
    references = texts and [text if isinstance(text, str) else text[0] for text in texts.references]
    has_words = counts.get_coded_column("language").match(lambda tag: protocol.get_unit([tag]) == "word")
    unit_counts = np.where(has_words[:, None], counts.word, counts.char).astype(int)
    columns: dict[str, Any] = {
        "system": system.name,
        "id": counts.columns["id"],
        "reference": references,
        "prediction": texts and pd.Series(texts.predictions).mask(has_flag(counts.flags, ClipFlag.MISSING)),
        "unit": np.where(has_words, "word", "char"),
        "errors": unit_counts[:, ERRORS].sum(axis=1),
        **dict(zip(_COUNT_NAMES, unit_counts.T, strict=True)),
        "wer": np.where(has_words, _compute_rates(counts.word), np.nan),
        "cer": _compute_rates(counts.char),
        "skipped": counts.skipped,
    }
    labels, column_types = (texts.columns, texts.column_types) if texts else (counts.columns, {})
    # A run, or a second file, has the texts among its columns too.
    scored_texts = {"reference": references, "prediction": texts and texts.predictions}
    omitted = {name for name, cells in scored_texts.items() if list(labels.get(name, ())) == cells}
    if system.run:  # Its transcripts have a column for every field that a clip can have.
        fields = {name for name in labels if not column_types.get(name)}
        omitted |= {name for name in fields if all(cell in (None, "", ()) for cell in labels[name])}
    for name, cells in labels.items():
        if name in omitted:
            continue
        values = _restore_values(cells, originals[name]) if name in originals else None
        if values is None:
            values = _parse_column(cells, column_types[name]) if name in column_types else cells
        columns[f"extra_{name}" if name in columns and name != "id" else name] = values
    return pd.DataFrame(columns)


def _restore_values(cells: Sequence[Any], original: Any) -> Any:
    """Return the values of the array `original` whose texts are `cells`, or None if a cell has no value."""
    values = pd.Series(original).tolist()
    index_by_text = {"" if pd.isna(value) else str(value): index for index, value in enumerate(values)}
    indices = [index_by_text.get(str(cell)) for cell in cells]
    return None if None in indices else original.take(indices)


def _compute_rates(counts: CountRows) -> Floats:
    """A clip without reference text has no rate."""
    rates: Floats = counts[:, ERRORS].sum(axis=1) / np.where(counts[:, LENGTH], counts[:, LENGTH], np.nan)
    return rates


def _parse_column(cells: Sequence[str], column_type: str | None) -> Any:
    """Return the text `cells` as values of `column_type`, which is inferred if it is None."""
    distinct = set(cells) - {""}
    if column_type is None and distinct:
        matching = (name for name, pattern in _TYPE_PATTERNS.items() if all(map(pattern.fullmatch, distinct)))
        column_type = next(matching, "str")
    if column_type not in _PARSERS:
        return cells
    parsed = {cell: _PARSERS[column_type](cell) for cell in distinct}
    values = list(map(parsed.get, cells))
    return pd.array(values) if "" in cells and column_type in ("int", "bool") else pd.Series(values)
