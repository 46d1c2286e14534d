"""Listing the files in a user's directory, and recognizing media files by name."""

import os
from collections.abc import Iterator
from pathlib import Path

AUDIO_SUFFIXES = frozenset(
    ".wav .wave .flac .mp3 .ogg .oga .opus .m4a .mp4 .webm .mka .mkv .mov .aac .aif .aiff .au .caf .amr "
    ".3gp .wma .sph".split()
)
MEDIA_SUFFIXES = AUDIO_SUFFIXES.union(
    ".m4b .m4v .avi .wmv .flv .mpg .mpeg .mpga .mp2 .ogv .ts .mts .ac3 .gsm .pcm .raw".split()
)


def strip_media_extension(name: str) -> str:
    """Return `name` without its extension if that is an audio or video file's."""
    stem, dot, extension = name.rpartition(".")
    return stem if stem and (dot + extension).lower() in MEDIA_SUFFIXES else name


def walk_files(root: Path) -> Iterator[str]:
    """Yield the absolute POSIX path of each file at or under `root`, except hidden ones such as `._a.wav`."""
    if root.is_file():
        yield root.absolute().as_posix()
    visited = set()
    # Large corpora are often linked in from another disk. A link may also form a cycle.
    for directory, subdirectories, names in os.walk(root.absolute(), followlinks=True):
        real_path = os.path.realpath(directory)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".")]
        prefix = Path(directory).as_posix()
        yield from (f"{prefix}/{name}" for name in names if not name.startswith("."))
