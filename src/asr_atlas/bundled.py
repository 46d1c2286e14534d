"""The directories that are next to `src` in a checkout, and inside the package in a wheel."""

from pathlib import Path
from typing import Literal

_PACKAGE_DIRECTORY = Path(__file__).resolve().parent


def bundled(name: Literal["dataset_scripts", "eval", "metrics", "spaces"]) -> Path:
    """Return the path of the bundled directory `name`."""
    installed = _PACKAGE_DIRECTORY / "_bundled"
    return (installed if installed.is_dir() else _PACKAGE_DIRECTORY.parents[1]) / name
