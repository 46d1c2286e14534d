"""Publishing the leaderboard as a Space that includes this package, which is not on PyPI."""

import json
import re
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from asr_atlas.bundled import bundled
from asr_atlas.corpora.metadata import CARD_FILE
from asr_atlas.hub.client import REQUESTS_NAME, RESULTS_NAME, Target, inspect_target, upload_directory
from asr_atlas.utils.decoding import read_text_file
from asr_atlas.utils.hub import translate_hub_errors

_SETTINGS_FILE = "space.toml"
# An explicit list, because a checkout's directory may also contain results with closed transcripts.
_SPACE_FILES = (_SETTINGS_FILE, CARD_FILE, "app.py", "requirements.txt")
# The card's fields that must match the code. The operator owns the others.
_RUNTIME_FIELDS = ("sdk", "sdk_version", "python_version", "app_file")
_PACKAGE = Path(__file__).resolve().parents[1]


def publish_space(target: Target, results: str | None = None) -> str:
    """Publish the Space or update its code, and return its address. It shows the dataset `results`."""
    files = inspect_target(target, "space").files
    target.validate_space(files, _SETTINGS_FILE, "name")
    with tempfile.TemporaryDirectory() as staging:
        directory = Path(staging)
        for name in _SPACE_FILES:
            shutil.copyfile(bundled("spaces") / "leaderboard" / name, directory / name)
        ignore = shutil.ignore_patterns("__pycache__", ".*", "_bundled")
        shutil.copytree(_PACKAGE, directory / _PACKAGE.name, ignore=ignore)
        merged = [name for name in (_SETTINGS_FILE, CARD_FILE) if name in files and _SETTINGS_FILE in files]
        if merged:
            _merge_published_files(directory, target, merged)
        else:
            _set_dataset(directory / _SETTINGS_FILE, "results", f"{target.org}/{RESULTS_NAME}")
            _set_dataset(directory / _SETTINGS_FILE, "queue", f"{target.org}/{REQUESTS_NAME}")
        if results:
            _set_dataset(directory / _SETTINGS_FILE, "results", results)
        message = "Publish the leaderboard"
        return upload_directory(
            directory, target, "space", message=message, replaces=["asr_atlas/*"], merged=merged
        )


def _set_dataset(settings: Path, key: str, repo_id: str) -> None:
    """Replace the line of `key` in `settings`, or else its commented example. Other comments are kept."""
    text, line = read_text_file(settings), f"{key} = {json.dumps(f'hf://datasets/{repo_id}')}"
    match = re.search(rf"^ *{key} *=.*", text, re.M) or re.search(rf"^# {key} =.*", text, re.M)
    text = text[: match.start()] + line + text[match.end() :] if match else f"{line}\n{text}"
    settings.write_text(text, "utf-8")


def _merge_published_files(directory: Path, target: Target, names: Iterable[str]) -> None:
    """Replace the files `names` by their published versions, and update the card's runtime fields."""
    from huggingface_hub import hf_hub_download, metadata_load, metadata_save

    repo_id, local = target.repo_id, target.open_local_repository("space")
    default_card = metadata_load(directory / CARD_FILE) or {}
    for name in names:
        with translate_hub_errors("read", repo_id):
            path = local.directory / name if local else hf_hub_download(repo_id, name, repo_type="space")
        shutil.copyfile(path, directory / name)
    card = metadata_load(directory / CARD_FILE) or {}
    if (updated := card | {key: default_card[key] for key in _RUNTIME_FIELDS}) != card:
        metadata_save(directory / CARD_FILE, updated)
