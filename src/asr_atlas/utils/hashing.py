"""Content hashes: a fast one that detects changes, and SHA-256 for checksums."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path

import xxhash


def compute_digest(content: Path | bytes) -> str:
    """Return a fast hash of a file or of bytes. It detects changes, but is not cryptographic."""
    if isinstance(content, bytes):
        return xxhash.xxh3_128_hexdigest(content)
    return _compute_file_digest(content, get_file_cache_key(content))


def compute_json_digest(value: object) -> str:
    """Return the digest of `value` encoded as JSON."""
    return compute_digest(json.dumps(value).encode())


def compute_sha256(content: Path | bytes) -> str:
    """Return the hexadecimal SHA-256 of a file or of bytes."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def get_file_cache_key(path: Path | str) -> str:
    """Return a string that changes whenever the file at `path` may have changed, without reading it."""
    status = os.stat(path)  # noqa: PTH116 - constructing a Path takes longer than the call
    # The change time advances even when a tool restores the modification time.
    return f"{status.st_ino:x}-{status.st_size:x}-{status.st_mtime_ns:x}-{status.st_ctime_ns:x}"


# Without the cache, each span of a long recording would hash all of it.
@lru_cache(maxsize=1024)
def _compute_file_digest(path: Path, cache_key: str) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            hasher.update(block)
    return hasher.hexdigest()
