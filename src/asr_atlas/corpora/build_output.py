"""The output directory of a build: which of its files are intact, and which a new build may replace."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from asr_atlas.corpora.metadata import (
    CARD_FILE,
    METADATA_FILE,
    SHARD_PATTERN,
    STAGING_DIRECTORY,
    is_legacy_build_file,
)
from asr_atlas.corpora.source_files import SNAPSHOT, SourceDirectory, bypass_build, find_local_paths
from asr_atlas.utils.hashing import compute_digest, get_file_cache_key
from asr_atlas.utils.outputs import OutputDirectory

# A smaller shard is hashed in a few milliseconds.
_MIN_CACHED_BYTES = 1 << 24


class BuildOutput(OutputDirectory):
    """The output directory of a build from the dataset arguments `sources`."""

    def __init__(self, root: Path, sources: Sequence[object] = (), *, overwrite: bool = False) -> None:
        inputs = _find_input_files(sources, root)
        super().__init__(root, overwrite=overwrite, inputs=inputs, is_legacy_output=self._is_legacy_file)
        self._is_legacy_build = METADATA_FILE not in self.recorded_names

    def is_modified(self, name: str) -> bool:
        """Return whether the file `name` differs from what was written. False without a manifest.

        A large shard is hashed once: a marker in the cache records the match until its inode or times change.
        """
        from huggingface_hub import constants

        path, recorded_hashes = self.root / name, self.get_recorded_hashes(name)
        if not recorded_hashes:
            return False
        cache_key = compute_digest(f"{get_file_cache_key(path)} {recorded_hashes}".encode())
        marker = Path(constants.HF_ASSETS_CACHE, "asr-atlas", "verified", cache_key)
        if marker.exists():
            return False
        if self._get_hash(path) not in recorded_hashes:
            return True
        if path.stat().st_size >= _MIN_CACHED_BYTES:
            with suppress(OSError):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
        return False

    def prepare_replacement(self, other_names: Iterable[str] = ()) -> list[str]:
        """Return the files of the earlier build, which a new one replaces or deletes.

        Raises `OverwriteError` if the user wrote or edited one of them or of `other_names`.
        """
        shards = {path.relative_to(self.root).as_posix() for path in self.root.glob(SHARD_PATTERN)}
        earlier_shards = shards.intersection(self.recorded_names).union(filter(self._is_legacy_file, shards))
        self.mark_disposable([SNAPSHOT, *filter(self._is_disposable_shard, earlier_shards)])
        names = [CARD_FILE, METADATA_FILE, SNAPSHOT, *sorted(earlier_shards.union(other_names))]
        self.validate(names)
        return names

    def _is_legacy_file(self, name: str) -> bool:
        return self._is_legacy_build and is_legacy_build_file(self.root, name)

    def _is_disposable_shard(self, name: str) -> bool:
        """Return False if a user rewrote the shard, which makes it valid Parquet of another size."""
        path = self.root / name
        if not path.is_file() or path.stat().st_size == self.get_recorded_size(name):
            return True
        try:
            pq.read_metadata(path)
        except (pa.ArrowException, OSError):
            return True
        return False


def _find_input_files(sources: Sequence[object], output_directory: Path) -> Iterator[Path]:
    """Yield the files of `sources` that a build could overwrite."""
    for path in find_local_paths(sources):
        has_build = (path / METADATA_FILE).exists() or (path / STAGING_DIRECTORY).exists()
        if path.is_file():
            yield path
        elif not (has_build and isinstance(bypass_build(path, output_directory), SourceDirectory)):
            yield path / METADATA_FILE
            for pattern in (SHARD_PATTERN, "*/*.parquet", "*.parquet"):
                yield from path.glob(pattern)
