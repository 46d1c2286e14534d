"""Directories of audio files with same-stem .txt transcripts, and the tables that label them."""

import logging
import posixpath
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from asr_atlas.audio.sources import AudioFile
from asr_atlas.corpora.fields import Rows, has_text_column
from asr_atlas.corpora.manifest import SPLIT_NAMES, infer_path_defaults, read_manifest_table
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.paths import fold_path, restore_backslashes
from asr_atlas.tables.columns import COLUMN_NAMES, find_column, get_column_key, require_column
from asr_atlas.tables.readers import read_text, read_text_as_line
from asr_atlas.tables.table import Table
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.paths import AUDIO_SUFFIXES, walk_files

logger = logging.getLogger(__name__)

UTT2SPK = "utt2spk"
# The columns by which a table of labels names its recordings.
_KEY_NAMES = (*COLUMN_NAMES["audio"], *COLUMN_NAMES["id"], "recording", "clip", "stem")
_DOCUMENTATION_STEMS = frozenset(
    "readme leeme llegeixme leiame liesmich license licence licencia copying copyright notice notes notas "
    "changelog changes citation credits authors attribution requirements todo info about description sources "
    "speakers chapters books vocab vocabulary lexicon checksums md5sum md5sums sha256sums".split()
)


def is_documentation_file(path: Path) -> bool:
    """Return whether `path` has the name of a file that is not a transcript, such as README.txt."""
    return get_column_key(path.name.partition(".")[0]) in _DOCUMENTATION_STEMS


def has_paired_files(directory: Path) -> bool:
    """Return whether any audio file under `directory` has a transcript file."""
    pairs, _ = _pair_files(directory)
    return any(pairs.values())


def build_paired_rows(directory: Path, options: ReadOptions, labels: Table | None = None) -> Rows:
    """Return a row for each recording under `directory`, with the columns of the table `labels`, if any.

    Raises InputError if a recording has no transcript or a transcript has no recording.
    """
    pairs, all_transcripts = _pair_files(directory)
    if not pairs:
        raise InputError(
            f"{directory} holds no dataset. Expected audio files with same-stem .txt files, a manifest such "
            "as metadata.csv, Parquet files or a Common Voice download."
        )
    root, recordings, transcripts = directory.absolute(), list(pairs), list(filter(None, pairs.values()))
    names = [path.relative_to(root).as_posix() for path in recordings]
    if unpaired := [name for name, transcript in zip(names, pairs.values(), strict=True) if not transcript]:
        raise InputError(
            f"{directory}: {len(unpaired):,} of {len(names):,} audio files have no .txt of the same stem: "
            f"{format_values(unpaired, 3)}. Add their transcripts, or pass a manifest as the dataset."
        )
    _validate_transcripts(directory, recordings, set(all_transcripts).difference(transcripts))
    if shared := [path.name for path, count in Counter(transcripts).items() if count > 1]:
        message = "%s: several audio files share the transcripts %s, and each is scored as a clip."
        logger.warning(message, directory, format_values(shared, 3))

    columns = _build_path_columns(directory, names, options)
    # Without `labels`, a split's subdirectory is read as a directory of its own.
    if labels is not None:
        columns |= _join_labels(labels, names, options)
        top_directories = (posixpath.dirname(name).partition("/")[0] for name in names)
        splits = [name if name.lower() in SPLIT_NAMES else "" for name in top_directories]
        if any(splits) and find_column(columns, COLUMN_NAMES["split"]) is None:
            columns["split"] = splits
    encoding, language = options.encoding, options.only_language
    texts = [read_text_as_line(path, encoding=encoding, language=language) for path in transcripts]
    return Rows(
        source=directory,
        format_location=lambda row: str(recordings[row]),
        columns={**columns, "audio": names, "text": texts},
        get_audio_sources=lambda rows: [AudioFile(recordings[row]) for row in rows],
        defaults=infer_path_defaults(directory),
        field_columns={"audio": "audio", "text": "text"},
    )


def _get_stem(path: Path) -> str:
    """Return the whole `path` without its suffix, in NFC."""
    return unicodedata.normalize("NFC", str(path.with_suffix("")))


def _pair_files(directory: Path) -> tuple[Mapping[Path, Path | None], Collection[Path]]:
    """Return the transcript of each audio file under `directory`, and all its .txt files."""
    files = sorted(map(Path, walk_files(directory)))
    by_stem = {_get_stem(path): path for path in files if path.suffix.lower() == ".txt"}
    stems = {path: _get_stem(path) for path in files if path.suffix.lower() in AUDIO_SUFFIXES}
    # The transcript of talk.wav is talk.txt, or else talk.wav.txt.
    pairs = {path: by_stem.get(stem) or by_stem.get(stem + path.suffix) for path, stem in stems.items()}
    return pairs, by_stem.values()


def _validate_transcripts(directory: Path, recordings: Sequence[Path], unused: Collection[Path]) -> None:
    """Reject `unused` transcripts that have no audio, because a result without them would appear complete."""
    recording_stems = set(map(_get_stem, recordings)) if unused else set()
    orphans = []
    for path in sorted(unused):
        stem, suffix = posixpath.splitext(_get_stem(path))
        # talk.normalized.txt is another version of talk.txt, but talk.2.txt would belong to talk.2.wav.
        is_other_version = stem in recording_stems and not suffix[1:].isdecimal()
        if not is_other_version and not is_documentation_file(path):
            orphans.append(path.relative_to(directory.absolute()).as_posix())
    if orphans:
        raise InputError(
            f"{directory}: {len(orphans):,} .txt files have no audio file of the same stem: "
            f"{format_values(orphans, 3)}. Add their audio, or move them out of the directory."
        )


def _build_path_columns(directory: Path, paths: Sequence[str], options: ReadOptions) -> dict[str, list[str]]:
    """Return the columns of subdirectory names that `options` requests; their meaning cannot be inferred."""
    parents = [posixpath.dirname(path) for path in paths]
    available = {
        "directory": [parent.partition("/")[0] for parent in parents],
        "parent_directory": list(map(posixpath.basename, parents)),
    }
    requested = set(map(get_column_key, options.columns.values()))
    columns = {name: cells for name, cells in available.items() if get_column_key(name) in requested}
    if columns and "" in parents:
        raise InputError(
            f"{directory}: {paths[parents.index('')]!r} is in no subdirectory, so the column "
            f"{next(iter(columns))!r} has no value for it. Move it into one, or add a metadata.csv."
        )
    return columns


def read_label_table(path: Path, options: ReadOptions) -> Table | None:
    """Return the table in `path`, which may be Kaldi's utt2spk, if it maps recordings to speakers."""
    if path.name != UTT2SPK:
        table = read_manifest_table(path, options)
        has_speakers = "speaker" in options.columns or find_column(table.columns, COLUMN_NAMES["speaker"])
        has_keys = "audio" in options.columns or find_column(table.columns, _KEY_NAMES)
        return table if has_speakers and has_keys else None
    lines = read_text(path, encoding=options.encoding, language=options.only_language).splitlines()
    rows = {number: line.strip().rsplit(maxsplit=1) for number, line in enumerate(lines, 1) if line.strip()}
    if incomplete := [number for number, row in rows.items() if len(row) < 2]:
        raise InputError(f"{path}, line {incomplete[0]} needs a recording's name and a speaker. Correct it.")
    columns = {"file": [name for name, _ in rows.values()], "speaker": [label for _, label in rows.values()]}
    return Table(path, columns, list(rows))


def _join_labels(table: Table, paths: Sequence[str], options: ReadOptions) -> dict[str, list[str]]:
    """Return the label columns of `table`, with one cell for each of the recordings' relative `paths`.

    A row names its recording by path or file name, with or without the extension. Raises InputError unless
    rows and recordings match one to one.
    """
    candidates = [options.columns["audio"]] if "audio" in options.columns else _KEY_NAMES
    key_column = require_column(table.columns, candidates, source=table.path, option=Option("audio_column"))
    if has_text_column(table.columns, options):
        raise InputError(f"{table.path} has transcripts, as do the .txt files. Pass it as the dataset.")
    path_keys = list(map(_compute_path_key, paths))
    indices_by_key: dict[str, list[int]] = {}
    for index, path_key in enumerate(path_keys):
        for key in {path_key, posixpath.basename(path_key)}:
            indices_by_key.setdefault(key, []).append(index)
    row_by_index: dict[int, int] = {}
    for row, cell in enumerate(table.columns[key_column]):
        key, location = _compute_path_key(cell), table.format_location(row)
        matches = indices_by_key.get(key) or indices_by_key.get(posixpath.basename(key), [])
        matches = [index for index in matches if path_keys[index] == key] or matches
        if not matches:
            raise InputError(f"{location}: there is no recording {cell!r}. Correct or remove the row.")
        if len(matches) > 1:
            choices = format_values([paths[index] for index in matches], 3)
            raise InputError(f"{location}: {cell!r} may be {choices}. Write its path in the directory.")
        if (first_row := row_by_index.setdefault(matches[0], row)) != row:
            raise InputError(
                f"{location}: {cell!r} is also on line {table.line_numbers[first_row]}. Give each recording "
                "one row, or add a text column to score several spans or channels of it."
            )
    if unlisted := [path for index, path in enumerate(paths) if index not in row_by_index]:
        raise InputError(
            f"{table.path} has no row for {len(unlisted):,} of {len(paths):,} recordings: "
            f"{format_values(unlisted, 3)}. Add their rows; a label may be blank."
        )
    rows = [row_by_index[index] for index in range(len(paths))]
    return {name: [cells[row] for row in rows] for name, cells in table.columns.items() if name != key_column}


def _compute_path_key(path: str) -> str:
    """Return `path` folded, with forward slashes, and without the suffix of an audio or .txt file."""
    key = fold_path(restore_backslashes(path)).replace("\\", "/").removeprefix("./")
    stem, suffix = posixpath.splitext(key)
    return stem if suffix in AUDIO_SUFFIXES or suffix == ".txt" else key
