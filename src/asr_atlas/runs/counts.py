"""A run's scoring protocol and per-clip counts on disk, so that its directory suffices to score it again."""

import json
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.text.normalizers import NORMALIZER_NAMES, get_normalizer
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.files import atomic_write
from asr_atlas.utils.hashing import compute_json_digest

_COUNT_NAMES = ("substitutions", "deletions", "insertions", "reference_length")
_WORD_COLUMNS = [f"word.{name}" for name in _COUNT_NAMES]
_CHAR_COLUMNS = [f"char.{name}" for name in _COUNT_NAMES]
_SKIPPED_COLUMN = "pair.skipped"
_FLAGS_COLUMN = "pair.flags"


@dataclass(frozen=True)
class RecordedNormalizer:
    """The placeholder for a run's custom normalizer. Opening a run never executes code that it names."""

    name: str

    def __call__(self, text: str) -> str:
        """Raise InputError, because only the stored counts can be used."""
        raise InputError(
            f"This run was scored with a custom normalizer ({self.name}), and its stored counts do not match "
            "its transcripts. Set ",
            Option("normalizer"),
            ".",
        )


def is_built_in(protocol: Protocol) -> bool:
    """Return whether the normalizer of `protocol` is built in, and not a custom function."""
    return isinstance(protocol.normalizer, str) and protocol.normalizer in NORMALIZER_NAMES


def store_protocol(protocol: Protocol, directory: Path) -> dict[str, Any]:
    """Return `protocol` as JSON, after copying its equivalences file into `directory`."""
    equivalences = None
    if protocol.equivalences is not None:
        source = Path(protocol.equivalences)
        equivalences = f"equivalences{source.suffix}"
        with suppress(shutil.SameFileError):
            shutil.copyfile(source, directory / equivalences)
    normalizer = protocol.normalizer
    return {
        "normalizer": normalizer if isinstance(normalizer, str) else getattr(normalizer, "__name__", "own"),
        "own_normalizer": not is_built_in(protocol),
        "equivalences": equivalences,
        "unit": protocol.unit,
        "levels": list(protocol.levels),
        "expected": list(protocol.expected),
        "sclite_braces": protocol.sclite_braces,
    }


def restore_protocol(stored: Mapping[str, Any], directory: Path) -> Protocol:
    """Return the protocol that `store_protocol` stored in `directory`."""
    name = stored["normalizer"]
    is_custom = stored["own_normalizer"] or name not in NORMALIZER_NAMES
    return Protocol(
        normalizer=RecordedNormalizer(name) if is_custom else name,
        equivalences=directory / Path(stored["equivalences"]).name if stored["equivalences"] else None,
        unit=stored["unit"],
        levels=tuple(stored["levels"]),
        expected=tuple(stored["expected"]),
        sclite_braces=stored["sclite_braces"],
    )


def get_counts_path(directory: Path, protocol: Protocol, languages: Iterable[str]) -> Path:
    """Return the path of a run's counts under `protocol`, keyed by its normalizers for `languages`."""
    if not is_built_in(protocol):
        return directory / "counts-own.parquet"
    signatures = {
        get_normalizer(protocol.normalizer, tag, protocol.equivalences).signature for tag in languages
    }
    key = compute_json_digest([sorted(signatures), protocol.sclite_braces])[:12]
    return directory / f"counts-{protocol.normalizer}-{key}.parquet"


def write_counts(path: Path, clips: ScoredClips, transcripts_digest: str) -> None:
    """Write `clips` to `path` as Parquet, with the digest of the transcripts that they were counted from."""
    columns = {name: pa.array(cells, pa.string()) for name, cells in clips.columns.items()}
    columns.update(zip(_WORD_COLUMNS, clips.word.T, strict=True))
    columns.update(zip(_CHAR_COLUMNS, clips.char.T, strict=True))
    columns |= {_SKIPPED_COLUMN: clips.skipped, _FLAGS_COLUMN: clips.flags}
    metadata = {"transcripts": transcripts_digest, "signatures": json.dumps(dict(clips.signatures))}
    with atomic_write(path) as temporary:
        pq.write_table(pa.table(columns, metadata=metadata), temporary)


def read_counts(path: Path, transcripts_digest: str | None) -> ScoredClips | None:
    """Return the counts at `path`, or None if they are missing, corrupt or of another `transcripts_digest`.

    A digest of None matches any file.
    """
    try:
        table = pq.ParquetFile(path).read()
    except (FileNotFoundError, pa.ArrowInvalid):
        return None
    metadata = table.schema.metadata
    if transcripts_digest not in (None, metadata[b"transcripts"].decode()):
        return None
    word = np.column_stack([_to_array(table[name]) for name in _WORD_COLUMNS])
    char = np.column_stack([_to_array(table[name]) for name in _CHAR_COLUMNS])
    columns = {field.name: _to_list(table[field.name]) for field in table.schema if field.type == pa.string()}
    skipped = _to_array(table[_SKIPPED_COLUMN].cast(pa.int8())).astype(bool)
    clips = ScoredClips(columns, word, char, skipped, json.loads(metadata[b"signatures"]))
    return clips.with_flags(_to_array(table[_FLAGS_COLUMN])) if _FLAGS_COLUMN in table.column_names else clips


def count_stored_clips(directory: Path) -> int | None:
    """Return the number of clips in the counts in `directory`, or None if no file can be read."""
    for path in directory.glob("counts-*.parquet"):
        with suppress(pa.ArrowInvalid):
            return int(pq.read_metadata(path).num_rows)
    return None


def _to_array(column: pa.ChunkedArray) -> NDArray[Any]:
    # Arrow's `to_numpy` imports pandas, which takes longer than reading the file.
    return np.from_dlpack(column.combine_chunks())


def _to_list(column: pa.ChunkedArray) -> list[str]:
    # Equal cells share one string, which is several times faster and smaller than `to_pylist`.
    encoded = column.combine_chunks().dictionary_encode()
    distinct = np.array(encoded.dictionary.to_pylist(), object)
    cells: list[str] = distinct[np.from_dlpack(encoded.indices)].tolist()
    return cells
