"""The ids of a transcript file's rows: finding their column under any name, and comparing them."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import NamedTuple

from asr_atlas.tables.columns import COLUMN_NAMES, get_column_key, get_role_keys, parse_time_column_name
from asr_atlas.tables.line_formats import SAMPLE_LINE_COUNT, is_id_token
from asr_atlas.tables.transcript_files import TranscriptFile
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.paths import strip_media_extension

# An id has to be unique only among the rows that agree in these roles.
SCOPE_ROLES = ("corpus", "language")
_KNOWN_KEYS = get_role_keys(*COLUMN_NAMES)
_ID_LIKE_KEY = re.compile(
    r".*(?:id|name|file|path|clip|key|index|idx|number|url|uri)|utterance|sample|item|no"
)
_DECIMAL_FRACTION = re.compile(r"-?\d*[.,]\d+(?:e-?\d+)?")


def _fold_case(ids: Iterable[str]) -> list[str]:
    # A colon may follow the id on a line.
    return [unicodedata.normalize("NFC", clip_id.casefold()).removesuffix(":") for clip_id in ids]


def _remove_extensions(ids: Iterable[str]) -> list[str]:
    return [strip_media_extension(clip_id.replace("\\", "/")) for clip_id in _fold_case(ids)]


def _remove_root_directory(ids: Iterable[str]) -> list[str]:
    paths = _remove_extensions(ids)
    prefix_length = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 - ids, not local paths
    return [path[prefix_length:] for path in paths]


def compute_stems(ids: Iterable[str]) -> list[str]:
    """Return `ids` case-folded, and without directories or a media file extension."""
    return [path.rpartition("/")[2] for path in _remove_extensions(ids)]


# The ways to compare ids, in order of preference. Each key names the differences that are ignored.
# sclite ignores case, and often only one of two files has paths as its ids.
ID_NORMALIZERS: dict[str, Callable[[Iterable[str]], list[str]]] = {
    "": list,
    "case": _fold_case,
    "directories and extensions": compute_stems,
    "extensions": _remove_extensions,
    "root directories and extensions": _remove_root_directory,
}


class IdColumn(NamedTuple):
    """A column of `file` that may identify its rows."""

    file: TranscriptFile
    name: str

    @property
    def cells(self) -> list[str]:
        """The cells of the column."""
        return self.file[self.name]

    @property
    def is_audio(self) -> bool:
        """Whether the column is named as an audio path."""
        return get_column_key(self.name) in get_role_keys("audio")

    @property
    def is_row_counter(self) -> bool:
        """Whether the cells count the rows from 0 or 1, and so only give each row's position."""
        start = 1 if self.cells[:1] == ["1"] else 0
        return all(cell == str(index) for index, cell in enumerate(self.cells, start))

    @property
    def resembles_ids(self) -> bool:
        """Whether the name or the cells indicate ids, and not merely distinct values."""
        if self.name in self.file.id_columns:
            return True
        has_id_name = bool(_ID_LIKE_KEY.fullmatch(get_column_key(self.name)))
        return len(self.cells) > 1 and (has_id_name or all(map(is_id_token, self.cells[:SAMPLE_LINE_COUNT])))

    def require_ids(self) -> list[str]:
        """Return the cells, or raise InputError if one is blank."""
        if "" in self.cells:
            location = self.file.table.format_location(self.cells.index(""))
            raise InputError(f"{location} has no {self.name!r}. Give it one, or remove the row.")
        return self.cells


def list_id_candidates(file: TranscriptFile) -> list[IdColumn]:
    """Return the named id columns, then those with no role and mostly distinct, non-fractional cells."""
    excluded = {*file.id_columns, *file.text_columns, *file.options.group_columns.values(), file.error_column}
    inferred = [
        name
        for name, cells in file.table.columns.items()
        if name not in excluded
        and get_column_key(name) not in _KNOWN_KEYS
        and parse_time_column_name(name) is None
        and not any(map(_DECIMAL_FRACTION.fullmatch, cells[:SAMPLE_LINE_COUNT]))
        and len({key for key in file.build_keys(cells, SCOPE_ROLES) if key[0]}) > len(cells) / 2
    ]
    return [IdColumn(file, name) for name in [*file.id_columns, *inferred]]


def build_clip_ids(file: TranscriptFile) -> list[str]:
    """Return each row's id, or its line number if `file` has no ids.

    Rows that share a recording get a suffix: `talk.wav@1.5` for a start time, and `call.wav#1` for a channel.
    """
    if not file.id_columns:
        candidates = (column.cells for column in list_id_candidates(file) if column.resembles_ids)
        unique = (cells for cells in candidates if len(set(cells) - {""}) == len(cells))
        return next(unique, None) or list(map(str, file.table.line_numbers))
    column = IdColumn(file, file.id_columns[0])
    ids = column.require_ids()
    has_scope = any(map(file.find_role_column, SCOPE_ROLES))
    if "start" in file.time_columns and (column.is_audio or (not has_scope and len(set(ids)) < len(ids))):
        starts = file[file.time_columns["start"]]
        ids = [f"{name}@{start or 0}" for name, start in zip(ids, starts, strict=True)]
    if column.is_audio and len(set(ids)) < len(ids):
        ids = list(map("#".join, file.build_keys(ids, ["channel"])))
    file.validate_unique_ids(ids, SCOPE_ROLES)
    return ids
