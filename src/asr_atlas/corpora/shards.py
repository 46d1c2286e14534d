"""Writing one split of a built dataset as Parquet shards, and reusing those of an interrupted build."""

import json
import logging
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from asr_atlas.audio.decoding import decode_audio
from asr_atlas.audio.encoding import encode
from asr_atlas.audio.probing import detect_portable_format, measure_intact_duration
from asr_atlas.audio.sources import MissingAudio
from asr_atlas.audio.waveform import AudioError, get_duration
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.fields import FIELDS
from asr_atlas.corpora.metadata import AUDIO_FILE_COLUMN, CHECKSUM_COLUMN, FILE_CHANNEL_COLUMN
from asr_atlas.corpora.sharing import find_clip_terms, may_rehost, record_sharing
from asr_atlas.tables.columns import get_column_key
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.files import atomic_write
from asr_atlas.utils.hashing import compute_digest, compute_json_digest, compute_sha256
from asr_atlas.utils.prefetch import prefetch_windows

logger = logging.getLogger(__name__)

type _Row = dict[str, Any]
# Receives the number of clips that were just finished.
type ProgressCallback = Callable[[int], object]

SHARD_BYTES = 1 << 28
# Streaming and the Hub's viewer fetch a whole row group at a time.
_GROUP_ROWS, _GROUP_BYTES = 100, 1 << 24
# Passing a small file to a thread costs more than validating it, so files are batched.
_BATCH_CLIPS, _BATCH_BYTES = 32, 1 << 19
_THREAD_COUNT, _WINDOW_BATCHES, _WINDOW_BYTES = 4, 8, 1 << 22
# A larger file is encoded again instead of being stored as it is.
_MAX_ORIGINAL_BYTES = 1 << 28

_STRING_FIELDS = "language corpus domain speaker sex age recording license text_language text_origin".split()
_FILE_COLUMNS = (AUDIO_FILE_COLUMN, CHECKSUM_COLUMN, FILE_CHANNEL_COLUMN)
# Extra columns with these names get a prefix. The set is part of the format, and ignores `tables.columns`.
_RESERVED_KEYS = frozenset(map(get_column_key, [*FIELDS, *_FILE_COLUMNS, "offset", "start_time", "end_time"]))


class _Feature(NamedTuple):
    """A column's type for Arrow and for `datasets`, whose `Features` class takes too long to import."""

    arrow_type: Any
    description: dict[str, Any]


_STRING = _Feature(pa.string(), {"dtype": "string", "_type": "Value"})
_BOOL = _Feature(pa.bool_(), {"dtype": "bool", "_type": "Value"})
_FLOAT = _Feature(pa.float64(), {"dtype": "float64", "_type": "Value"})
_STRING_LIST = _Feature(pa.list_(pa.string()), {"feature": _STRING.description, "_type": "List"})
_AUDIO = _Feature(pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"_type": "Audio"})


class RowFormat:
    """The columns for all `clips` of a dataset, in its splits with audio or in those without."""

    def __init__(self, clips: Sequence[Clip], has_audio: bool) -> None:
        self.has_audio = has_audio
        names = dict.fromkeys(name for clip in clips for name in record_sharing(clip))
        reserved = {name for name in names if get_column_key(name) in _RESERVED_KEYS}
        self._extras = {name: f"extra_{name}" if name in reserved else name for name in names}
        # Stored audio is already cut and mono, so its span and channel only describe its origin.
        span_columns = ("recording_start", "recording_end") if has_audio else ("start", "end")
        self._span_columns = span_columns if any(clip.has_span for clip in clips) else ()
        self._channel_column = "recording_channel" if has_audio else FILE_CHANNEL_COLUMN

        features = {"id": _STRING} | ({"audio": _AUDIO} if has_audio else {AUDIO_FILE_COLUMN: _STRING})
        features |= {"text": _STRING, "alternatives": _STRING_LIST} | dict.fromkeys(_STRING_FIELDS, _STRING)
        if not has_audio:
            features[CHECKSUM_COLUMN] = _STRING
        features |= {"synthetic": _BOOL} | dict.fromkeys(self._extras.values(), _STRING)
        if any(clip.channel is not None for clip in clips):
            features[self._channel_column] = _STRING
        features |= dict.fromkeys(["duration", *self._span_columns], _FLOAT)
        info = {"info": {"features": {name: feature.description for name, feature in features.items()}}}
        types = {name: feature.arrow_type for name, feature in features.items()}
        self.schema = pa.schema(types, metadata={"huggingface": json.dumps(info)})

    def build_labels(self, clip: Clip) -> _Row:
        """Return the cells of `clip` that do not depend on its audio. Their order affects fingerprints."""
        extra = record_sharing(clip)
        return {
            "id": clip.id,
            "text": clip.text,
            "alternatives": list(clip.alternatives),
            "synthetic": clip.synthetic,
            **{field: getattr(clip, field) for field in _STRING_FIELDS},
            **{column: extra.get(name, "") for name, column in self._extras.items()},
            **dict(zip(self._span_columns, (clip.start, clip.end), strict=False)),
            **({} if clip.channel is None else {self._channel_column: str(clip.channel)}),
        }


class _FetchedClip(NamedTuple):
    """A clip with its audio `content`, and the `original` bytes if they may be stored unchanged."""

    clip: Clip
    content: Path | bytes = b""
    original: bytes = b""


@dataclass(frozen=True)
class ShardWriter:
    """Writes `clips` as the shards of one `config` and `split`. `recompress` converts to FLAC."""

    config: str
    split: str
    clips: Sequence[Clip]
    row_format: RowFormat
    recompress: bool

    def compute_fingerprint(self, start: int = 0, stop: int | None = None) -> str:
        """Return a hash of everything that determines the rows from `start` to `stop`."""
        return compute_digest("".join(self._row_digests[start:stop]).encode())

    def write(self, directory: Path, report_progress: ProgressCallback) -> tuple[list[Path], list[float]]:
        """Write the shards to `directory`, and return their paths and the clips' durations."""
        directory.mkdir(parents=True, exist_ok=True)
        paths: list[Path] = []
        durations: list[float] = []

        def get_next_path() -> Path:
            return directory / f"{self.split}-{len(paths):05d}.parquet"

        while reused := self._read_reusable_shard(get_next_path(), len(durations)):
            paths.append(get_next_path())
            durations += reused
        report_progress(len(durations))

        windows = prefetch_windows(
            self._build_rows,
            self._fetch_batches(self.clips[len(durations) :]),
            thread_count=_THREAD_COUNT,
            window_sizes=repeat(_WINDOW_BATCHES),
            get_weight=lambda batch: sum(map(_get_audio_size, batch)),
            max_weight=_WINDOW_BYTES,
        )
        with closing(windows):
            rows = (row for window in windows for batch in window for row in batch)
            while len(durations) < len(self.clips):
                paths.append(get_next_path())
                durations += self._write_shard(paths[-1], rows, len(durations), report_progress)
        return paths, durations

    @cached_property
    def _row_digests(self) -> list[str]:
        """A hash of each row's inputs, from before its audio is read, so that later edits are detected."""
        rows = (
            [self.row_format.build_labels(clip), clip.audio.get_cache_key(), self._should_recompress(clip)]
            for clip in self.clips
        )
        return list(map(compute_json_digest, rows))

    def _should_recompress(self, clip: Clip) -> bool:
        # A manifest-only row needs the checksum of the original file, which others can obtain.
        return self.recompress and may_rehost(find_clip_terms(clip))

    def _read_reusable_shard(self, path: Path, start: int) -> list[float]:
        """Return the durations in `path` if it is intact and holds the clips from `start`, else []."""
        try:
            fingerprint, _, content_hash = path.with_suffix(".fingerprint").read_text().partition(" ")
            with pq.ParquetFile(path) as shard:
                durations = list(shard.read(["duration"])[0].to_pylist())
        except (pa.ArrowException, OSError):
            return []
        # Versions without manifests recorded no hash of the content.
        is_intact = not content_hash or content_hash == compute_digest(path)
        is_current = fingerprint == self.compute_fingerprint(start, start + len(durations))
        return durations if is_intact and is_current else []

    def _write_shard(
        self, path: Path, rows: Iterator[_Row], start: int, report_progress: ProgressCallback
    ) -> list[float]:
        """Write the next `rows`, from index `start`, until `path` is full, and return their durations."""
        schema, fingerprint_path = self.row_format.schema, path.with_suffix(".fingerprint")
        # Compressing audio again, or hashing it for a dictionary, costs time and saves nothing.
        labels = [name for name in schema.names if name != "audio"]
        durations: list[float] = []
        fingerprint_path.unlink(missing_ok=True)
        with (
            atomic_write(path) as temporary,
            temporary.open("wb") as file,
            pq.ParquetWriter(
                file,
                schema,
                compression=dict.fromkeys(labels, "snappy"),
                use_dictionary=labels,
                write_statistics=labels,
                write_page_index=True,
                write_batch_size=8,
            ) as writer,
        ):
            while file.tell() < SHARD_BYTES and (group := _take_row_group(rows)):
                writer.write_table(pa.Table.from_pylist(group, schema))
                durations += [row["duration"] for row in group]
                report_progress(len(group))
        fingerprint = self.compute_fingerprint(start, start + len(durations))
        fingerprint_path.write_text(f"{fingerprint} {compute_digest(path)}")
        return durations

    def _fetch_batches(self, clips: Sequence[Clip]) -> Iterator[list[_FetchedClip]]:
        """Yield `clips` with their audio. One thread fetches it in order, which is fastest for any source."""
        batch, byte_count = [], 0
        for clip in clips:
            batch.append(fetched := self._fetch_clip(clip))
            # A clip that must be decoded fills a batch.
            byte_count += len(fetched.original) or _BATCH_BYTES
            if len(batch) >= _BATCH_CLIPS or byte_count >= _BATCH_BYTES:
                yield batch
                batch, byte_count = [], 0
        yield batch

    def _fetch_clip(self, clip: Clip) -> _FetchedClip:
        if isinstance(clip.audio, MissingAudio):
            return _FetchedClip(clip)
        try:
            content = clip.audio.fetch()
        except AudioError as error:
            raise _build_audio_error(clip, error) from error
        if clip.has_span or clip.channel is not None or self._should_recompress(clip):
            return _FetchedClip(clip, content)
        if isinstance(content, bytes):
            return _FetchedClip(clip, content, content)
        is_small = content.stat().st_size <= _MAX_ORIGINAL_BYTES
        return _FetchedClip(clip, content, content.read_bytes() if is_small else b"")

    def _build_rows(self, batch: Sequence[_FetchedClip]) -> list[_Row]:
        build_labels = self.row_format.build_labels
        return [build_labels(fetched.clip) | self._build_audio_cells(*fetched) for fetched in batch]

    def _build_audio_cells(self, clip: Clip, content: Path | bytes, stored: bytes) -> _Row:
        """Return the audio and duration cells. `stored` is kept if it is an intact, portable file."""
        if isinstance(audio := clip.audio, MissingAudio):
            return {"duration": clip.duration, AUDIO_FILE_COLUMN: audio.name, CHECKSUM_COLUMN: audio.sha256}
        has_audio, file_format = self.row_format.has_audio, detect_portable_format(stored)
        seconds = measure_intact_duration(stored, file_format) if file_format else 0
        if not seconds:
            try:
                waveform, warning = decode_audio(content, clip.start, clip.end, clip.channel)
            except AudioError as error:
                raise _build_audio_error(clip, error) from error
            if warning:
                logger.warning("Clip %r of %s (%s): %s.", clip.id, clip.corpus, audio, warning)
            seconds = get_duration(waveform)
            if has_audio:
                stored, file_format = encode(waveform, "flac"), "flac"
        name = posixpath.basename(clip.id) + (f".{file_format}" if file_format else "")
        cells = {"duration": round(seconds, 4)}
        if has_audio:
            return {**cells, "audio": {"bytes": stored, "path": name}}
        name = content.name if isinstance(content, Path) else name
        return {**cells, AUDIO_FILE_COLUMN: name, CHECKSUM_COLUMN: compute_sha256(stored or content)}


def _get_audio_size(row: _Row) -> int:
    return len(row["audio"]["bytes"]) if "audio" in row else 0


def _take_row_group(rows: Iterator[_Row]) -> list[_Row]:
    group, byte_count = [], 0
    for row in rows:
        group.append(row)
        byte_count += _get_audio_size(row)
        if byte_count >= _GROUP_BYTES or (byte_count and len(group) >= _GROUP_ROWS):
            break
    return group


def _build_audio_error(clip: Clip, error: AudioError) -> InputError:
    return InputError(
        f"Clip {clip.id!r} of {clip.corpus} ({clip.audio}): {error}. "
        "Replace the file or remove its row, and build again to resume."
    )
