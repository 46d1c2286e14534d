"""Reading the references and predictions of one or more systems, paired clip by clip."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from asr_atlas.tables.cells import decode_lattices, decode_predictions, parse_texts, parse_token_lists
from asr_atlas.tables.columns import COLUMN_NAMES, REFERENCE_NAMES, TEXT_NAMES
from asr_atlas.tables.labels import Columns, add_system_labels, collect_shared_labels, select_language_rows
from asr_atlas.tables.merging import merge_chunks
from asr_atlas.tables.options import FileOptions
from asr_atlas.tables.pairing import PairedFile, pair_files
from asr_atlas.tables.similarity import are_related, compute_identical_fraction
from asr_atlas.tables.transcript_files import LAYOUTS, TranscriptFile, read_transcript_file
from asr_atlas.utils.errors import InputError, Option, format_values

logger = logging.getLogger(__name__)

type References = Sequence[str | Sequence[str]]

# Shorter lists of single words are plausible as the spellings of one word.
_MIN_MEAN_TOKEN_COUNT = 3
# A copy of the references may predate some corrections to them.
_MIN_COPY_FRACTION = 0.8


@dataclass(frozen=True)
class Transcripts:
    """One system's predictions, with the references and labels of their clips.

    Attributes:
        references: Each clip's reference, or a list of its valid references.
        predictions: Each clip's prediction, which is "" if it is missing.
        columns: `id`, `language` and the other labels of each clip.
        missing_rows: The indices of the clips without a prediction.
        sclite_braces: Whether the references use sclite's `{ a / b }` notation.
    """

    references: References
    predictions: Sequence[str]
    columns: Columns
    missing_rows: list[int] = field(default_factory=list)
    sclite_braces: bool = False

    @property
    def missing_ids(self) -> list[str]:
        """The ids of the clips without a prediction. An id may repeat across corpora and languages."""
        return [self.columns["id"][row] for row in self.missing_rows]


def read_transcripts(path: Path, references: Sequence[Path] = (), **options: Any) -> Transcripts:
    """Return all clips of the system whose predictions are at `path`. `options` are `FileOptions` fields."""
    return read_systems({"": path}, FileOptions(references=references, **options), filter_language=False)[""]


def read_systems(
    paths: Mapping[str, Path], options: FileOptions, *, filter_language: bool = True
) -> dict[str, Transcripts]:
    """Return each system's transcripts by name, all with the same clips, references and shared labels.

    Args:
        paths: Each system's file or directory of predictions, by name. If `options` names several prediction
            columns, each such column is a system, named after the column.
        options: How to read the files. Without `options.references`, the longest of `paths` that holds
            references supplies them.
        filter_language: Whether `options.language` excludes the rows that name another, as it does in `eval`.

    Raises:
        InputError: If a file is malformed, or the columns or the pairing of the rows are ambiguous.
    """
    named_files = {name: read_transcript_file(path, options) for name, path in paths.items()}
    if len(options.prediction_column) > 1:
        named_files = _split_prediction_columns(named_files, options.prediction_column)
    sources = [_require_rows(read_transcript_file(path, options)) for path in options.references]
    for role, column in {"id": options.id_column, **options.group_columns}.items():
        if column is not None:
            _validate_chosen_column([*sources, *named_files.values()], column, role)
    sources = [merge_chunks(source, source.require_reference_columns()[0]) for source in sources]
    files = [merge_chunks(file, file.inline_reference_column) for file in named_files.values()]
    main, *other_sources = sources or [_select_reference_file(files)]
    reference_ids = [clip_id for column in main.id_columns for clip_id in main[column]]
    files = [file if file.table is main.table else merge_chunks(file, None, reference_ids) for file in files]
    main, paired = pair_files(main, [*other_sources, *files])
    paired_sources, paired_files = paired[: len(other_sources)], paired[len(other_sources) :]
    systems = _build_systems(main, paired_sources, paired_files, is_inline=not sources)
    rows = select_language_rows(main, systems[0].columns["language"], may_filter=filter_language)
    if rows is None and main.layout == "plain":
        rows = _list_rows_before_blank_ending(systems)
    if rows is not None:
        systems = [_select_clips(system, rows) for system in systems]
    return dict(zip(named_files, systems, strict=True))


def _require_rows(file: TranscriptFile) -> TranscriptFile:
    if not file:
        raise InputError(f"{file} holds no transcripts.")
    return file


def _validate_chosen_column(files: Sequence[TranscriptFile], column: str, role: str) -> None:
    """Raise InputError unless one of `files` has the `column` that the user named for `role`."""
    if not any(file.find_column(column) for file in files):
        names = format_values(files[0].table.columns, 20)
        raise InputError(
            Option(f"{role}_column"), f": {files[0]} has no column {column!r}. Its columns are {names}."
        )


def _split_prediction_columns(
    files: Mapping[str, TranscriptFile], columns: Sequence[str]
) -> dict[str, TranscriptFile]:
    """Return one system for each of `columns` in each of `files`, named `column` or `file:column`."""
    systems = {}
    for column in columns:
        _validate_chosen_column(list(files.values()), column, "prediction")
        names = [name for name, file in files.items() if file.find_column(column)]
        for name in names:
            system = replace(files[name], chosen_prediction=column)
            systems[column if len(names) == 1 and column not in files else f"{name}:{column}"] = system
    # A file with none of the columns is one system, whose column is detected.
    return systems | {name: file for name, file in files.items() if not file.find_column(*columns)}


def _select_reference_file(files: Sequence[TranscriptFile]) -> TranscriptFile:
    """Return the longest of `files` that holds references as well as predictions."""
    main = _require_rows(max([file for file in files if file.inline_reference_column] or files[:1], key=len))
    if main.layout != "table":
        raise InputError(
            f"{main} reads as {LAYOUTS[main.layout]}, so it holds one side only. Give the references with ",
            Option("references"),
            ", or add a header such as 'id,reference,prediction'.",
        )
    return main


def _build_systems(
    main: TranscriptFile, sources: list[PairedFile], systems: list[PairedFile], *, is_inline: bool
) -> list[Transcripts]:
    """Return the transcripts of `systems`, with the references of `main` and of the further `sources`.

    `is_inline` is whether `main` is also one of the `systems`, and not a separate file of references.
    """
    inline_columns = [main.require_prediction_column(has_references=True)] if is_inline else []
    reference_columns = main.require_reference_columns(*inline_columns)
    reference_column = reference_columns[0]
    _validate_target_column(main, reference_column, inline_columns)
    references, has_braces = _collect_references(main, reference_columns, sources)
    # The other systems' files that also hold references.
    copies = [other for other in systems if is_inline and other.rows and other.file.inline_reference_column]
    for system in copies:
        _validate_same_references(main, reference_column, system)
    labels = collect_shared_labels(main, [*reference_columns, *inline_columns], [*sources, *copies], systems)

    results = []
    for system in systems:
        column = _select_prediction_column(system, main[reference_column])
        predictions = system.select_cells(decode_predictions(system.file.table, column))
        _validate_untokenized(main, reference_column, predictions)
        _warn_of_braces(system.file, labels["id"], predictions)
        columns = add_system_labels(labels, system, column)
        missing_rows = _find_missing_rows(system, predictions)
        results.append(Transcripts(references, predictions, columns, missing_rows, has_braces))
    return results


def _collect_references(
    main: TranscriptFile, main_columns: list[str], sources: list[PairedFile]
) -> tuple[References, bool]:
    """Return each clip's reference or references, and whether they use sclite's braces."""
    columns, has_braces = [], main.layout == "trn"
    for source in [PairedFile(main), *sources]:
        for name in main_columns if source.file is main else source.file.require_reference_columns():
            lattices = decode_lattices(source.file.table, name)
            has_braces = has_braces or bool(lattices)
            columns.append(source.select_cells(lattices or source.file[name]))
    references: References = columns[0]
    if len(columns) > 1 or any(cell.startswith("[") for cell in columns[0]):
        rows = zip(*columns, strict=True)
        clips = ([text for cell in row for text in parse_texts(cell) if text] for row in rows)
        references = [texts if len(texts) > 1 else "".join(texts) for texts in clips]
    if not any(references):
        remedy = ("Check ", Option("reference_column"), " or ", Option("layout"), ".")
        raise InputError(f"Every reference in {main} is empty. ", *remedy)
    return references, has_braces


def _validate_target_column(file: TranscriptFile, column: str, prediction_columns: Sequence[str]) -> None:
    """Raise InputError if the reference `column` is `target` and is unrelated to another text column."""
    if file.options.reference_column is not None or column != file.find_column("target"):
        return
    others = [name for name in file.find_columns(*TEXT_NAMES) if name not in prediction_columns]
    if others and not are_related(file[column], file[others[0]]):
        raise InputError(
            f"{file} has the columns {column!r} and {others[0]!r}, and {column!r} may be the reference, a "
            "translation or a class label. Name the references with ",
            Option("reference_column"),
            ".",
        )


def _validate_same_references(main: TranscriptFile, reference_column: str, system: PairedFile) -> None:
    file = system.file
    expected, actual = main[reference_column], file[str(file.inline_reference_column)]
    pairs = [(text, row) for text, row in zip(expected, system.rows or (), strict=True) if row is not None]
    if mismatches := [(text, row) for text, row in pairs if text.split() != actual[row].split()]:
        text, row = mismatches[0]
        raise InputError(
            f"{len(mismatches):,} of the references in {file} are not those in {main}. Line "
            f"{file.table.line_numbers[row]} has {actual[row][:80]!r} for {text[:80]!r}. "
            "Choose one set with ",
            Option("references"),
            ".",
        )


def _validate_untokenized(file: TranscriptFile, column: str, predictions: Sequence[str]) -> None:
    """Raise InputError if the lists in a reference `column` seem to be tokens, and not alternatives."""
    token_lists = parse_token_lists(file[column])
    if not token_lists or sum(map(len, token_lists)) < _MIN_MEAN_TOKEN_COUNT * len(token_lists):
        return
    max_reference_length = sum(max(map(len, tokens), default=0) for tokens in token_lists)
    # If the lists held alternatives, each prediction would be about as long as one of them.
    if sum(len(text.replace(" ", "")) for text in predictions) > 1.5 * max_reference_length:
        raise InputError(
            f"{file.table.format_location(0)}: column {column!r} holds lists of single words, such as "
            f"{file[column][0][:80]!r}, but a list is read as alternative references. "
            "Join each list of tokens with spaces."
        )


def _select_prediction_column(system: PairedFile, clip_references: Sequence[str]) -> str:
    """Return the column of `system` to score, given the reference of each clip.

    If a column with a generic name, such as `text`, repeats the references, the one column that is named
    after a system's output replaces it. Raises InputError if another column may hold the predictions.
    """
    file = system.file
    column = file.require_prediction_column(has_references=system.rows is None)
    is_explicit = file.chosen_prediction or file.find_column(*COLUMN_NAMES["prediction"])
    if system.rows is None or file.layout != "table" or is_explicit:
        return column
    references_by_row = dict(zip(system.rows, clip_references, strict=True))
    references = [references_by_row.get(row, "") for row in range(len(file))]
    identical_fraction = compute_identical_fraction(references, file[column])
    if identical_fraction < _MIN_COPY_FRACTION:
        return column
    excluded = {column, file.find_column(*REFERENCE_NAMES), file.find_column("alternatives")}
    candidates = [
        name
        for name, cells in file.table.columns.items()
        if name not in excluded and (name in file.system_columns or are_related(references, cells))
    ]
    if not candidates:
        return column
    if identical_fraction == 1 and len(file.system_columns) == 1:
        logger.info("%s: %r repeats the references, so %r is scored.", file, column, file.system_columns[0])
        return file.system_columns[0]
    raise InputError(
        f"{file}: column {column!r} repeats the references, and the predictions may be in "
        f"{format_values(candidates)} instead. Name their column with ",
        Option("prediction_column"),
        ".",
    )


def _warn_of_braces(file: TranscriptFile, ids: Sequence[str], predictions: Sequence[str]) -> None:
    if file.layout == "trn" and any("{" in text for text in predictions):
        clips = format_values([ids[row] for row, text in enumerate(predictions) if "{" in text])
        logger.warning("%s: only references have alternatives, so all of %s is scored.", file, clips)


def _find_missing_rows(system: PairedFile, predictions: Sequence[str]) -> list[int]:
    """Return the clips for which the file has no row, or records an error instead of a prediction."""
    missing_rows = [index for index, row in enumerate(system.rows or ()) if row is None]
    if error_column := system.file.error_column:
        errors = system.select_cells(system.file[error_column])
        missing_rows += [index for index, error in enumerate(errors) if error and not predictions[index]]
    return sorted(missing_rows)


def _list_rows_before_blank_ending(systems: Sequence[Transcripts]) -> list[int] | None:
    """Return the rows before the blank lines that end every file, or None if there are no such lines."""
    references = systems[0].references
    count = len(references)
    while not references[count - 1] and not any(system.predictions[count - 1] for system in systems):
        count -= 1
    return list(range(count)) if count < len(references) else None


def _select_clips(system: Transcripts, rows: Sequence[int]) -> Transcripts:
    missing_rows = set(system.missing_rows)
    return Transcripts(
        [system.references[row] for row in rows],
        [system.predictions[row] for row in rows],
        {name: [cells[row] for row in rows] for name, cells in system.columns.items()},
        [index for index, row in enumerate(rows) if row in missing_rows],
        system.sclite_braces,
    )
