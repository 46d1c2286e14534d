"""Atomic writing of files and directories, and JSON encoding."""

import json
import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` when the block exits without an exception."""
    temporary = _get_temporary_path(path)
    try:
        yield temporary
        sync_file(temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def stage_directory(path: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces the directory `path` when the block raises no exception."""
    staging, previous = _get_temporary_path(path), _get_temporary_path(path)
    staging.mkdir(parents=True)
    try:
        yield staging
        if path.exists():
            path.rename(previous)
        staging.rename(path)
    finally:
        _delete(staging)
    _delete(previous)


def create_once(path: Path, write: Callable[[Path], object], *, resumable: bool = False) -> Path:
    """Return `path`, after creating it if it does not exist. Concurrent callers wait for the first.

    Args:
        path: A file or directory in a cache. It appears only once it is complete.
        write: Creates the content at the temporary path that it receives.
        resumable: Keep what a failed `write` leaves, so that the next call can continue it.
    """
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.partial")
    with FileLock(path.with_name(f"{path.name}.lock")):
        if path.exists():
            return path
        if not resumable:
            _delete(partial)
        try:
            write(partial)
            partial.rename(path)
        finally:
            if not resumable:
                _delete(partial)
    return path


def sync_file(path: Path) -> None:
    """Flush the content of `path` to the disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def encode_json(value: object, indent: int | None = None) -> bytes:
    """Return `value` as UTF-8 JSON with a trailing newline."""
    # A file name may contain lone surrogates, whose backslash form is a valid JSON escape.
    return f"{_get_encoder(indent).encode(value)}\n".encode(errors="backslashreplace")


def write_json(path: Path, value: object) -> None:
    """Atomically replace `path` with `value` as indented JSON."""
    with atomic_write(path) as temporary:
        temporary.write_bytes(encode_json(value, indent=2))


# `json.dumps` would construct an encoder for every line of a log.
@cache
def _get_encoder(indent: int | None) -> json.JSONEncoder:
    return json.JSONEncoder(ensure_ascii=False, indent=indent)


def _get_temporary_path(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex}.partial")


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
