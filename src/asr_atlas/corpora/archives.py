"""Extracting zip and tar files in one pass. Only regular files are written, and only inside the target."""

import gzip
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple, Self, override

from tqdm import tqdm

from asr_atlas.tables.table import MAX_EXPANSION_RATIO
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.files import create_once
from asr_atlas.utils.hashing import compute_digest, get_file_cache_key
from asr_atlas.utils.hub import get_cache_directory

# Returns whether to extract the member with the given POSIX path.
type MemberFilter = Callable[[str], bool]

# Any archive may expand to this size, whatever its ratio.
_BASE_EXPANSION_BYTES = 1 << 28
_BLOCK_BYTES = 1 << 20
_ZIP_MAGIC, _GZIP_MAGIC = b"PK", b"\x1f\x8b"
# The tar types of GNU long names and links, and of pax extended headers.
_VARIABLE_HEADER_TYPES = b"LKxgX"
_CORRUPTION_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    UnicodeError,
)


class _Member(NamedTuple):
    name: str
    size: int
    is_directory: bool
    # True for a link or a device.
    is_special: bool
    open: Callable[[], Any]


class _StrictHeader(tarfile.TarInfo):
    """A tar header that raises ReadError if it is damaged or oversized."""

    @classmethod
    @override
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        # tarfile would treat a truncated or damaged header as the end of the archive.
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from error

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        # tarfile would read a long name or an extended header into memory, whatever its size.
        if self.type in _VARIABLE_HEADER_TYPES and self.size > _BLOCK_BYTES:
            raise tarfile.ReadError(f"a header of {self.size:,} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def is_archive(path: Path | str) -> bool:
    """Return whether `path` has the suffix of a zip or tar file."""
    return str(path).lower().endswith((".zip", ".tar", ".tar.gz", ".tgz"))


def extract_cached(archive: Path, member_filter: MemberFilter | None = None, filter_key: str = "") -> Path:
    """Return a cached directory with the members of `archive`. `filter_key` identifies `member_filter`."""
    cache_key = f"{archive.absolute()} {get_file_cache_key(archive)} {filter_key}"
    return extract_once(cache_key, lambda: archive, member_filter)


def extract_named_files(archive: Path, names: Collection[str]) -> Path:
    """Return a cached directory with the members of `archive` whose file names are in `names`."""
    filter_key = compute_digest("/".join(sorted(names)).encode())
    return extract_cached(archive, lambda member: member.rpartition("/")[2] in names, filter_key)


def extract_once(
    cache_key: str, fetch_archive: Callable[[], Path], member_filter: MemberFilter | None
) -> Path:
    """Return the cached directory for `cache_key`. `fetch_archive` is called only if it does not exist."""
    name = compute_digest(cache_key.encode(errors="surrogateescape"))
    path = get_cache_directory("corpora", "unpacked") / name
    return create_once(path, lambda target: extract_archive(fetch_archive(), target, member_filter))


def extract_archive(archive: Path, target: Path, member_filter: MemberFilter | None = None) -> None:
    """Write the files of `archive` that pass `member_filter` under `target`.

    Raises InputError if the archive is corrupt, expands too much, or has a link or a path outside `target`.
    """
    target.mkdir(parents=True, exist_ok=True)
    remaining_bytes = MAX_EXPANSION_RATIO * archive.stat().st_size + _BASE_EXPANSION_BYTES
    try:
        for member in _iterate_members(archive):
            name = _get_safe_name(archive, member)
            remaining_bytes -= member.size
            if remaining_bytes < 0:
                limit = f"{MAX_EXPANSION_RATIO} times its size"
                raise InputError(f"{archive} expands to over {limit}. Check its source.")
            if not member.is_directory and (member_filter is None or member_filter(name)):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                with member.open() as content, (target / name).open("xb") as file:
                    shutil.copyfileobj(content, file, _BLOCK_BYTES)
    except (FileExistsError, NotADirectoryError) as error:
        raise InputError(f"{archive} contains {member.name!r} twice. Fetch it again.") from error
    except _CORRUPTION_ERRORS as error:
        raise InputError(f"{archive} is truncated or corrupt ({error}). Fetch it again.") from error
    except RuntimeError as error:  # zipfile raises it for a password or an unknown compression method.
        raise InputError(f"{archive} cannot be extracted ({error}). Give its extracted directory.") from error


def read_first_member_name(archive: Path) -> str:
    """Return the name of the first member, or "" if `archive` is unreadable. Extraction reports the cause."""
    try:
        return next((member.name for member in _iterate_members(archive) if member.name.strip("./")), "")
    except (*_CORRUPTION_ERRORS, OSError, RuntimeError):
        return ""


def _get_safe_name(archive: Path, member: _Member) -> str:
    # Windows has the stricter rules: both slashes are separators, and a drive makes a path absolute.
    path = PureWindowsPath(member.name)
    is_outside = path.anchor or any(part == ".." or PureWindowsPath(part).drive for part in path.parts)
    if is_outside or member.is_special or not (member.is_directory or path.parts):
        reason = "is a link or a device" if member.is_special else "lies outside the archive's directory"
        raise InputError(f"{archive} is rejected: its member {member.name!r} {reason}. Check its source.")
    return "/".join(path.parts)


def _iterate_members(archive: Path) -> Iterator[_Member]:
    file: Any
    label, size = f"Extracting {archive.name}", archive.stat().st_size
    with (
        archive.open("rb") as raw,
        tqdm.wrapattr(raw, "read", size, desc=label, disable=None, leave=False, delay=1) as file,
    ):
        magic = raw.peek(2)[:2]
        if magic == _ZIP_MAGIC and archive.suffix.lower() != ".tar":
            yield from _iterate_zip_members(file)
        else:
            with gzip.open(file) if magic == _GZIP_MAGIC else nullcontext(file) as stream:
                yield from _iterate_tar_members(stream)


def _iterate_zip_members(file: Any) -> Iterator[_Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if info.header_offset < 0:
                raise zipfile.BadZipFile(f"{info.filename!r} has a negative offset")
            is_link = stat.S_ISLNK(info.external_attr >> 16)
            is_directory = info.filename.endswith(("/", "\\"))
            yield _Member(info.filename, info.file_size, is_directory, is_link, partial(archive.open, info))


def _iterate_tar_members(stream: Any) -> Iterator[_Member]:
    # This seeks only forward, so it reads the file once, and it copies less than tarfile's stream mode.
    with tarfile.open(fileobj=stream, mode="r:", tarinfo=_StrictHeader) as archive:
        while info := archive.next():
            is_special = not (info.isfile() or info.isdir())
            yield _Member(info.name, info.size, info.isdir(), is_special, partial(archive.extractfile, info))
            # tarfile caches every member, and Common Voice has a million.
            archive.members.clear()  # type: ignore[attr-defined]
    # gzip's checksum comes after the last member.
    while stream.read(_BLOCK_BYTES):
        pass
