"""Comparing the content of a directory before and after a command."""

import shutil

from asr_atlas.utils.outputs import STATE_DIRECTORY, list_files


def read_tree(directory):
    """Return the content of each file below `directory` that is not hidden, by relative name."""
    names = [name for name in list_files(directory) if not name.startswith(".") and "/." not in name]
    return {name: (directory / name).read_bytes() for name in names}


def remove_manifest(directory):
    """Leave `directory` as versions without manifests wrote it."""
    shutil.rmtree(directory / STATE_DIRECTORY)
