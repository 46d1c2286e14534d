"""The settings of a leaderboard's operator, from a TOML file and the command line."""

from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from asr_atlas.hub.client import parse_hub_dataset_id
from asr_atlas.submissions.queue import SubmissionLimits
from asr_atlas.utils.validation import read_toml, validate_model


class Settings(SubmissionLimits, extra="forbid", frozen=True):
    """The keys of a settings file, which docs/leaderboard.md describes."""

    # Each is a directory, or hf://datasets/OWNER/NAME.
    results: str | None = None
    queue: str | None = None
    # The Try it tab.
    models: tuple[str, ...] = ("openai/whisper-tiny", "openai/whisper-base", "openai/whisper-small")
    examples: str | None = None
    allow_paid_services: bool = False
    device: str | None = None
    memory_gb: PositiveFloat = 8
    upload_mb: PositiveInt = 25
    upload_seconds: PositiveInt = 120


def read_settings(path: Path | None = None, **overrides: Any) -> Settings:
    """Return the settings of the TOML file `path`, updated by those `overrides` that are not None.

    A relative path in the file is resolved from the file's directory. Raises InputError for a bad setting.
    """
    values = read_toml(path) if path else {}
    for name in ("results", "queue", "examples"):
        location = values.get(name)
        if path and isinstance(location, str) and not parse_hub_dataset_id(location):
            resolved = path.parent / Path(location).expanduser()
            # `examples` may also be a name, such as a Hub id.
            if name != "examples" or resolved.exists():
                values[name] = str(resolved)
    given = {name: value for name, value in overrides.items() if value is not None}
    return validate_model(Settings, values | given, path, option_names=given)
