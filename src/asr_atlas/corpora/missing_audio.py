"""Restoring the audio of a manifest-only dataset from the user's copy, verified by its checksums."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from asr_atlas.audio.sources import UNNAMED_FILE, AudioFile, MissingAudio
from asr_atlas.corpora.archives import extract_cached, extract_named_files, is_archive
from asr_atlas.corpora.clip import Clip
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.hashing import compute_sha256
from asr_atlas.utils.paths import walk_files


def restore_audio(clips: list[Clip], roots: Sequence[Path]) -> list[Clip]:
    """Return `clips` with each `MissingAudio` replaced by its file under `roots`, unless none is found.

    Files are searched by name in the whole copy, since Common Voice moves clips between splits.
    Raises InputError if only some files are found, or if a checksum differs.
    """
    listed = {clip.audio for clip in clips if isinstance(clip.audio, MissingAudio)}
    names = {audio.name for audio in listed}
    paths_by_name = _find_files(names, roots)
    if not paths_by_name:
        return clips
    source = " and ".join(map(str, roots))
    if missing := sorted(names - paths_by_name.keys()):
        raise InputError(
            f"{source} lacks {len(missing):,} of the {len(names):,} files that the manifest lists: "
            f"{format_values(missing, 3)}. Give the release that the dataset was built from, or add a ",
            Option("copy"),
            ".",
        )
    files: dict[object, AudioFile] = {}
    candidates = [(name, path) for name, paths in paths_by_name.items() for path in paths]
    for name, path in tqdm(candidates, "Verifying", unit=" files", disable=None, leave=False, delay=1):
        files.setdefault(MissingAudio(name, compute_sha256(path)), AudioFile(path))
    if changed := sorted(audio.name for audio in listed if audio not in files):
        raise InputError(
            f"{source}: {format_values(changed, 3)} differ from the manifest's checksums. Give the files as "
            "they were downloaded, not converted."
        )
    return [replace(clip, audio=files.get(clip.audio, clip.audio)) for clip in clips]


def _find_files(names: set[str], roots: Sequence[Path]) -> dict[str, list[Path]]:
    """Return the candidates for each of `names`. Archives are extracted only while some are not found."""
    paths_by_name = defaultdict(list)

    def add_candidates(paths: Sequence[str]) -> None:
        for path in paths:
            for name in names & {posixpath.basename(path), UNNAMED_FILE + posixpath.splitext(path)[1]}:
                paths_by_name[name].append(Path(path))

    paths = [path for root in roots for path in walk_files(root)]
    add_candidates(paths)
    has_unnamed = any(name.startswith(UNNAMED_FILE) for name in names)
    for archive in map(Path, filter(is_archive, paths)):
        if len(paths_by_name) < len(names):
            directory = extract_cached(archive) if has_unnamed else extract_named_files(archive, names)
            add_candidates(list(walk_files(directory)))
    return paths_by_name
