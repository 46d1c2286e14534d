"""CSV, TSV, JSON Lines and xlsx files that list clips."""

import os
from collections.abc import Mapping
from pathlib import Path

from asr_atlas.corpora.fields import TIME_FIELDS, Rows, find_field_column
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.paths import DirectoryLocator, Locator, build_audio_locator, restore_backslashes
from asr_atlas.tables.columns import KNOWN_COLUMNS
from asr_atlas.tables.readers import read_table
from asr_atlas.tables.table import Table

SPLIT_NAMES = frozenset(["train", "dev", "valid", "validation", "test"])
# File and directory names that do not identify a corpus.
_GENERIC_NAMES = SPLIT_NAMES | {"metadata", "manifest"}


def read_manifest_table(path: Path, options: ReadOptions) -> Table:
    """Return the table in `path`, whose header is the row with the most recognized or chosen column names."""
    return read_table(
        path,
        known_columns=[*KNOWN_COLUMNS, *options.columns.values()],
        encoding=options.encoding,
        language=options.only_language,
        time_columns=[name for field, name in options.columns.items() if field in TIME_FIELDS],
    )


def build_manifest_rows(
    table: Table, options: ReadOptions, defaults: Mapping[str, str], locate: Locator | None = None
) -> Rows:
    """Return the rows of a manifest `table`. Without `locate`, its files are searched for beside it."""
    directory = table.path.parent
    audio_column = str(find_field_column(table.columns, "audio", options, table.path))
    paths = list(map(restore_backslashes, table.columns[audio_column]))
    # Common Voice keeps its audio in clips/.
    locate_audio = locate or build_audio_locator(options, directory, directory / "clips")
    return Rows(
        source=table.path,
        format_location=table.format_location,
        columns=table.columns | {audio_column: paths},
        get_audio_sources=lambda rows: locate_audio(paths, rows, table.format_location),
        defaults={**infer_path_defaults(table.path), **defaults},
        locate=locate or DirectoryLocator([directory, *filter(None, [options.audio_folder]), Path.cwd()]),
    )


def infer_path_defaults(path: Path) -> dict[str, str]:
    """Return the `corpus` and `split` that `path` implies, as in calls/test/metadata.csv."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 - resolve() would follow links to a cache's blobs
    names = [path.name if path.is_dir() else path.stem, *(parent.name for parent in path.parents)]
    depth = next(depth for depth, name in enumerate(names) if name.lower() not in _GENERIC_NAMES)
    split = next((name.lower() for name in names[:depth] if name.lower() in SPLIT_NAMES), "")
    return {"corpus": names[depth] or "data", "split": split}
