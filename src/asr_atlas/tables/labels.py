"""The labels that transcript files give each clip: its language, speaker, sex and other columns."""

import logging
from collections.abc import Collection, Sequence

from asr_atlas.tables.cells import parse_language_cells
from asr_atlas.tables.columns import LABEL_ROLES, find_role_column
from asr_atlas.tables.ids import IdColumn, build_clip_ids
from asr_atlas.tables.line_formats import parse_lines
from asr_atlas.tables.pairing import PairedFile
from asr_atlas.tables.transcript_files import TranscriptFile, read_file_text
from asr_atlas.text.languages import canonicalize_language, matches_language
from asr_atlas.utils.errors import Option, format_values

logger = logging.getLogger(__name__)

type Columns = dict[str, list[str]]

# These roles describe the references, so they are read only from files that supply references.
_REFERENCE_ROLES = ("text_origin", "text_language")


def collect_shared_labels(
    main: TranscriptFile,
    text_columns: Collection[str],
    sources: Sequence[PairedFile],
    systems: Sequence[PairedFile],
) -> Columns:
    """Return the ids and labels that apply to all systems, so that they are grouped alike.

    Args:
        main: The file that defines the clips. Its labels take precedence.
        text_columns: The columns of `main` that are not labels.
        sources: The other files that hold references.
        systems: The files that hold predictions.
    """
    ids, language = build_clip_ids(main), main.options.language
    columns = _select_labels(PairedFile(main), text_columns) | {"id": ids} | _read_kaldi_labels(main, ids)
    missing_roles = [role for role in LABEL_ROLES if role not in columns]
    for paired in dict.fromkeys([*sources, *systems]):
        labels = {} if paired.rows is None else _select_labels(paired)
        roles = [*missing_roles, *_REFERENCE_ROLES] if paired in sources else missing_roles
        for role in (role for role in roles if role in labels):
            if role == "language" and language is not None and paired not in sources:
                # In a file of predictions, a language is often the one that the system detected.
                logger.info("%s: its language column is overridden by %s.", paired.file, Option("language"))
            else:
                columns[role] = _merge_labels(role, columns.get(role, labels[role]), labels[role])
    cells, requested = columns.get("language") or [""] * len(main), [language] if language else []
    columns["language"] = parse_language_cells(cells, requested, main, main.table.format_location)
    return columns


def add_system_labels(labels: Columns, system: PairedFile, prediction_column: str) -> Columns:
    """Return the shared `labels`, followed by the other columns of `system` except `prediction_column`."""
    extras = {} if system.rows is None else _select_labels(system, [prediction_column])
    excluded = {*labels, *_REFERENCE_ROLES}
    return labels | {name: cells for name, cells in extras.items() if name not in excluded}


def _select_labels(paired: PairedFile, excluded: Collection[str] = ()) -> Columns:
    """Return the columns of `paired` by clip, except `excluded`. Those with a role are named after it."""
    file = paired.file
    columns = {name: cells for name, cells in file.table.columns.items() if name not in excluded}
    names_by_role = {role: file.find_role_column(role) for role in (*LABEL_ROLES, *_REFERENCE_ROLES, "split")}
    if names_by_role["recording"] is None and find_role_column(columns, "start"):
        # As in a manifest, the spans of one audio file are one recording.
        audio_columns = (name for name in file.id_columns if IdColumn(file, name).is_audio)
        names_by_role["recording"] = next(audio_columns, None)
    labels = {name: cells for name, cells in columns.items() if name not in names_by_role}
    labels |= {role: columns[name] for role, name in names_by_role.items() if name in columns}
    if "text_origin" in labels:
        labels["text_origin"] = list(map(str.lower, labels["text_origin"]))
    return {name: paired.select_cells(cells) for name, cells in labels.items()}


def _merge_labels(role: str, cells: list[str], other_cells: list[str]) -> list[str]:
    """Return `cells` with blanks filled from `other_cells`. A `text_origin` of "machine" always applies."""
    pairs = zip(cells, other_cells, strict=True)
    return [new if not old or (role, new) == ("text_origin", "machine") else old for old, new in pairs]


def _read_kaldi_labels(file: TranscriptFile, ids: list[str]) -> Columns:
    """Return the `speaker` and `sex` columns from any utt2spk and spk2gender next to a Kaldi text `file`."""
    columns = {}
    # Each file maps the previous column to the next: clip ids to speakers, and speakers to sexes.
    keys = ids
    for name, role in (("utt2spk", "speaker"), ("spk2gender", "sex")):
        path = file.table.path.parent / name
        if file.layout != "kaldi" or not path.is_file():
            break
        table = parse_lines(path, read_file_text(path, file.options).split("\n"), "kaldi")
        values = dict(zip(table.columns["id"], table.columns["text"], strict=True))
        columns[role] = keys = [values.get(key, "") for key in keys]
        logger.info("Read each clip's %s from %s.", role, path)
    return columns


def select_language_rows(file: TranscriptFile, tags: Sequence[str], *, may_filter: bool) -> list[int] | None:
    """Return the rows whose tag in `tags` matches `file.options.language`, or None to keep every row.

    Rows are dropped only if `may_filter` is true and every row of `file` names its language.
    """
    if not file.options.language:
        return None
    language = canonicalize_language(file.options.language)
    other_tags = {tag for tag in set(tags) if not matches_language(tag, language)}
    if not other_tags:
        return None
    rows = [row for row, tag in enumerate(tags) if tag not in other_tags]
    others = format_values(sorted(other_tags))
    summary = f"{file}: {len(tags) - len(rows):,} of {len(tags):,} clips are in {others}"
    if rows and may_filter and all(file.get_role_cells("language") or [""]):
        logger.warning("%s and are left out. Omit %s to score them too.", summary, Option("language"))
        return rows
    logger.warning("%s. They are scored too, each in its own language and not as %s.", summary, language)
    return None
