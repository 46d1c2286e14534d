"""The results of transcripts that were made elsewhere, from files or from lists."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from asr_atlas.results.caveats import Caveat, find_language_caveats, has_caveat
from asr_atlas.results.formatting import format_splits
from asr_atlas.results.model import Results
from asr_atlas.results.outputs import Texts
from asr_atlas.results.systems import ScoredSystem, ScoredSystems
from asr_atlas.runs.flags import find_other_languages, flag_clips, flag_declared_language
from asr_atlas.scoring.clips import ClipFlag, score_clips, with_flag
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.summary import summarize
from asr_atlas.tables.columns import require_column
from asr_atlas.tables.transcripts import Transcripts
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.formatting import format_count, select_distinct_names

logger = logging.getLogger(__name__)

# `Results.to_pandas` keeps these columns as text, even if their values look like numbers.
_NAME_COLUMNS = ("id", "language", "corpus", "domain", "split", "speaker", "sex", "recording")


@dataclass(frozen=True, kw_only=True)
class Origin:
    """The metadata of a transcript file's system, from its run directory or from the user's options."""

    model: str = ""
    caveats: Sequence[Caveat] = ()
    output_language: str | None = None  # the language that it writes; None to detect it
    is_stale: bool = False
    pending_clips: int = 0


def score_transcripts(
    systems: Mapping[str, Transcripts],
    protocol: Protocol,
    *,
    origins: Mapping[str, Origin] | None = None,
    typed_columns: Mapping[str, Sequence[Any]] | None = None,
    machine_references: bool = False,
    by: Sequence[str] = (),
    seed: int = 0,
) -> Results:
    """Score and compare the transcripts of `systems`.

    Args:
        systems: Each system's transcripts, by name. All have the same clips in the same order.
        protocol: How to score them.
        origins: The metadata of some or all of the systems, by name.
        typed_columns: The original values of columns that were converted to text, for `Results.to_pandas`.
        machine_references: Whether the references without a `text_origin` are machine-made.
        by: Columns to break the scores down by.
        seed: The seed of the bootstrap.

    Raises:
        InputError: If `by` or the protocol's levels name a column that the transcripts lack.
    """
    first = next(iter(systems.values()))
    references = zip(first.columns["id"], first.references, strict=True)
    if empty_ids := [clip_id for clip_id, text in references if not text]:
        message = "The references of %s are empty, so any predicted word is an insertion."
        logger.info(message, format_values(empty_ids))
    by = _find_columns(first, by, "by")
    levels = _find_columns(first, protocol.levels, "average_by")
    protocol = replace(protocol, levels=levels, sclite_braces=protocol.sclite_braces or first.sclite_braces)
    scored_systems, scores = [], list[Any]()
    for name, transcripts in systems.items():
        if machine_references:
            transcripts = _label_machine_references(transcripts)
        origin = (origins or {}).get(name, Origin())
        system = _count_errors(name, transcripts, protocol, origin, typed_columns or {})
        description = {
            "complete": not has_caveat(system.caveats, "incomplete"),
            "missing": transcripts.missing_ids,
            "not_comparable": find_other_languages(system.counts),
        }
        scored_systems.append(system)
        scores.append({"name": name, **summarize(system.counts, protocol, by=by, seed=seed), **description})
    subject = format_count(len(first.predictions), "clip")
    if splits := sorted(set(first.columns.get("split", ())) - {""}):
        subject += f" ({format_splits(splits)})"
    return Results.from_systems(ScoredSystems(scored_systems, protocol, subject, seed), scores)


def name_paths(paths: Sequence[Path]) -> list[str]:
    """Return the shortest names that distinguish `paths`. Raises `InputError` if a file is given twice."""
    resolved = [path.resolve() for path in paths]
    if repeated := [path for path in paths if resolved.count(path.resolve()) > 1]:
        raise InputError(f"{repeated[0]} is given twice. Give it once.")
    schemes = ((path.stem, path.name, path.absolute().parent.name, str(path)) for path in paths)
    return select_distinct_names(*zip(*schemes, strict=True))


def _find_columns(transcripts: Transcripts, names: Iterable[str], option: str) -> tuple[str, ...]:
    """Return the column of `transcripts` that matches each of `names`. An error names the `option`."""
    columns = transcripts.columns
    return tuple(require_column(columns, [name], source="The input", option=Option(option)) for name in names)


def _label_machine_references(transcripts: Transcripts) -> Transcripts:
    origins = transcripts.columns.get("text_origin", [""] * len(transcripts.predictions))
    columns = {**transcripts.columns, "text_origin": [origin or "machine" for origin in origins]}
    return replace(transcripts, columns=columns)


def _count_errors(
    name: str,
    transcripts: Transcripts,
    protocol: Protocol,
    origin: Origin,
    typed_columns: Mapping[str, Sequence[Any]],
) -> ScoredSystem:
    references, predictions, columns = transcripts.references, transcripts.predictions, transcripts.columns
    caveats = list(origin.caveats)
    if missing := transcripts.missing_ids:
        clips = format_count(len(missing), "clip")
        logger.warning("%s has no prediction for %s: %s.", name, clips, format_values(missing))
        caveats.insert(0, Caveat("incomplete", f"no prediction for {clips}, counted as deletions"))
    counts = flag_clips(
        score_clips(references, predictions, columns, protocol),
        references,
        predictions,
        model=origin.model or name,
        missing_rows=transcripts.missing_rows,
        is_language_known=lambda language: origin.output_language is not None,
    )
    flags = counts.flags
    if declared := origin.output_language:
        flags = flag_declared_language(counts, lambda language: declared, references)
    if origin.is_stale:
        flags = with_flag(flags, ClipFlag.STALE, range(len(counts)))
    counts = counts.with_flags(flags, pending_clips=origin.pending_clips)
    caveats += find_language_caveats(find_other_languages(counts))
    # A type of None makes `Results.to_pandas` infer it from the cells.
    column_types = dict.fromkeys(columns.keys() - typed_columns.keys() - set(_NAME_COLUMNS))
    texts = Texts(references, predictions, {**columns, **typed_columns}, column_types)
    return ScoredSystem(name=name, model=name, counts=counts, caveats=caveats, texts=texts)
