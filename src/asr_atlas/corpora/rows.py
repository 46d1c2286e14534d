"""Building clips from the text columns of a manifest, a Parquet file, a Hub dataset or an object."""

import logging
from collections.abc import Mapping, Sequence
from itertools import combinations, islice
from typing import Any

from rapidfuzz.distance import Levenshtein

from asr_atlas.corpora.channels import read_channels
from asr_atlas.corpora.clip import UNSPLIT, Clip
from asr_atlas.corpora.clip_ids import SELECTION_REMEDY, read_ids, read_recordings
from asr_atlas.corpora.fields import TIME_FIELDS, RowFields, Rows
from asr_atlas.corpora.group_keys import compute_text_key
from asr_atlas.corpora.options import ReadOptions, choose_split
from asr_atlas.corpora.references import read_references
from asr_atlas.corpora.spans import read_spans
from asr_atlas.scoring.sex_labels import parse_sex_labels
from asr_atlas.tables.cells import parse_language_cells
from asr_atlas.tables.columns import get_column_key
from asr_atlas.utils.errors import InputError, Option, format_values

logger = logging.getLogger(__name__)

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False, "": False}
_NO_EXTRAS: Mapping[str, str] = {}
# Two transcripts of the same speech share most of their characters, and unrelated ones about a quarter.
_MIN_SIMILARITY = 0.5
_MAX_COMPARED_PAIRS = 50


def list_splits(rows: Rows, options: ReadOptions) -> list[str]:
    """Return the distinct splits of `rows`, with `UNSPLIT` for a blank one."""
    return list(dict.fromkeys(split or UNSPLIT for split in RowFields(rows, options).get_cells("split")))


def build_clips(rows: Rows, options: ReadOptions) -> list[Clip]:
    """Return the clips of `rows` that are in the split and languages of `options`.

    Raises InputError, naming the row, for an invalid cell, a missing file or a duplicate id.
    """
    all_fields = RowFields(rows, options)
    if not all_fields:
        raise InputError(f"{rows.source} has no clips.")
    # The coding of sexes is inferred from all rows.
    sex_by_cell = parse_sex_labels(all_fields.get_cells("sex"), rows.source)
    split, indices, languages = _select_rows(all_fields)
    fields = RowFields(rows, options, indices)

    sources = fields.files.sources
    references = read_references(fields, languages)
    channels = read_channels(fields)
    spans = read_spans(fields, references.texts, channels)
    values: dict[str, Sequence[Any]] = {
        "audio": sources,
        "text": references.texts,
        "alternatives": references.alternatives,
        "language": languages,
        "sex": [sex_by_cell[cell] for cell in fields.get_cells("sex")],
        "text_origin": fields.parse_field("text_origin", _parse_origin),
        "synthetic": fields.parse_field("synthetic", _parse_boolean),
        "start": spans.starts,
        "end": spans.ends,
        "duration": spans.durations,
        "channel": channels,
        "recording": read_recordings(fields, spans.starts),
    }
    for field in ("corpus", "domain", "speaker", "age", "license", "text_language"):
        values[field] = fields.get_cells(field)
    values["id"], id_column = read_ids(fields, [values["corpus"], languages], spans.starts, channels)

    # The id and time columns remain extra columns unless they were used as such.
    used = {name for field, name in fields.names.items() if field not in ("id", *TIME_FIELDS)}
    used.update([id_column, *spans.columns, *references.columns])
    # `dataset` holds the corpus, but scores can also be grouped by it under that name.
    extra_names = [name for name in rows.columns if name not in used or get_column_key(name) == "dataset"]
    extras = {name: fields.get_column(name) for name in extra_names}
    extra_types = {name: rows.column_types[name] for name in extras if name in rows.column_types}
    clips = [
        Clip(
            split=split,
            extra={name: cells[row] for name, cells in extras.items()} or _NO_EXTRAS,
            extra_types=extra_types,
            **{field: column[row] for field, column in values.items()},
        )
        for row in range(len(fields))
    ]
    if not fields.is_built and len(set(fields.files.file_by_row)) < len(clips):
        _validate_shared_transcripts(fields, clips, references.paths)
        _validate_shared_audio(fields, clips)
    if empty := [clip.id for clip in clips if not clip.text]:
        message = "%s: %s clips have an empty reference (%s); any words for them count as insertions."
        logger.warning(message, rows.source, f"{len(empty):,} of {len(clips):,}", format_values(empty, 3))
    return clips


def _select_rows(fields: RowFields) -> tuple[str, list[int], list[str]]:
    """Return the chosen split, and the index and language of its rows that are in a requested language."""
    splits = [cell or UNSPLIT for cell in fields.get_cells("split")]
    split = choose_split(set(splits), fields.options.split, fields.source)
    source, requested = fields.source, fields.options.language_tags
    languages = parse_language_cells(fields.get_cells("language"), requested, source, fields.format_location)
    present = sorted(set(languages))
    selected = set(filter(fields.options.accepts_language, present))
    if not selected:
        problem = f"{source} has no clips in {format_values(requested)}, only {format_values(present, 20)}"
        raise InputError(f"{problem}. Change ", Option("language"), " or omit it.")
    if excluded_count := sum(language not in selected for language in languages):
        logger.warning("%s: %s clips in other languages are left out.", source, f"{excluded_count:,}")
    spellings = {name for name in set(splits) if name.lower() == split.lower()}
    rows = [row for row, tag in enumerate(languages) if tag in selected and splits[row] in spellings]
    if not rows:
        raise InputError(f"{source} has no clips of that language in {split!r}. Set ", Option("split"), ".")
    return split, rows, [languages[row] for row in rows]


def _parse_boolean(cell: str) -> bool:
    if cell.lower() not in _BOOLEANS:
        raise ValueError(f"{cell!r} is neither true nor false")
    return _BOOLEANS[cell.lower()]


def _parse_origin(cell: str) -> str:
    if cell.lower() not in ("", "human", "machine"):
        raise ValueError(f"{cell!r} is neither human nor machine")
    return cell.lower() or "human"


def _validate_shared_transcripts(fields: RowFields, clips: Sequence[Clip], paths: Mapping[int, str]) -> None:
    """Reject a transcript file that `paths` gives for different spans or channels of one audio file."""
    selections: dict[tuple[int, str], str] = {}
    for row, path in paths.items():
        selection = clips[row].selection_key
        if selections.setdefault((fields.files.file_by_row[row], path), selection) != selection:
            raise InputError(
                f"{fields.format_location(row)}: {path!r} is also the transcript of another span or channel "
                "of that audio. Give each row its own transcript."
            )


def _validate_shared_audio(fields: RowFields, clips: Sequence[Clip]) -> None:
    """Reject a whole file with unrelated references, and log other rows that select the same audio."""
    first_rows: dict[object, int] = {}
    # For each repeated selection of audio, the first row of each distinct reference.
    groups: dict[int, dict[str, int]] = {}
    for row, (file, clip) in enumerate(zip(fields.files.file_by_row, clips, strict=True)):
        key = (file, clip.start, clip.end, clip.channel, clip.corpus, clip.language, clip.text_language)
        if (first := first_rows.setdefault(key, row)) != row:
            groups.setdefault(first, {clips[first].text: first}).setdefault(clip.text, row)
    conflicts = [list(rows.values()) for rows in groups.values() if len(rows) > 1]

    def format_conflict(first: int, second: int) -> str:
        return f"{fields.format_location(second)} selects the same audio as {fields.format_location(first)}"

    # A span may have unrelated references, from overlapping speakers.
    whole_file_conflicts = [rows for rows in conflicts if clips[rows[0]].start is None]
    for rows in whole_file_conflicts:
        for pair in islice(combinations(rows, 2), _MAX_COMPARED_PAIRS):
            text_keys = (compute_text_key(clips[row].text) for row in pair)
            if Levenshtein.normalized_similarity(*text_keys) < _MIN_SIMILARITY:
                problem = f"{format_conflict(*pair)}, but has an unrelated reference"
                raise InputError(f"{problem}. Correct the path, or join the rows", *SELECTION_REMEDY)
    if conflicts:
        logger.warning(
            "%s, but has another reference (%s such rows in all). Each row is scored as a clip. Further "
            "valid references of one clip belong in an `alternatives` column.",
            format_conflict(*conflicts[0][:2]),
            f"{sum(map(len, conflicts)):,}",
        )
