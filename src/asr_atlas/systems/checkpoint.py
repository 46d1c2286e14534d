"""Identifies a checkpoint on the Hub or in a directory, without loading it or importing transformers."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hashing import compute_digest, compute_json_digest, get_file_cache_key
from asr_atlas.utils.hub import translate_hub_errors
from asr_atlas.utils.redaction import redact_secrets

CONFIG_FILE = "config.json"
PEFT_CONFIG_FILE = "adapter_config.json"
WEIGHT_SUFFIXES = tuple(".bin .ckpt .gguf .nemo .npz .onnx .pt .pth .safetensors .tflite".split())
# Files that a Trainer saves with the weights, and that have no effect on transcripts.
_IGNORED_PREFIXES = ("optimizer", "scheduler", "rng_state", "trainer_state", "training_args", "README", ".")


@dataclass(frozen=True)
class Checkpoint:
    """One revision of a model's files."""

    # A Hub id or a directory.
    source: str
    # The Hub commit, or a hash of the directory's files.
    revision: str
    is_local: bool
    config: dict[str, Any] = field(default_factory=dict)
    # A PEFT adapter to merge into these weights.
    peft: "Checkpoint | None" = None
    # The languages that the catalogue or the model card declares.
    languages: tuple[str, ...] = ()
    # The cache keys of local weight files, taken just before `revision` was computed.
    cache_keys: Mapping[Path, str] = field(default_factory=dict)

    @property
    def loading_arguments(self) -> dict[str, Any]:
        """The keywords that make `from_pretrained` load the recorded revision."""
        return {} if self.is_local else {"revision": self.revision}

    @property
    def full_revision(self) -> str:
        """The revision, including that of a PEFT adapter."""
        return f"{self.peft.revision}+{self.revision}" if self.peft else self.revision

    def validate_unchanged(self) -> None:
        """Raise InputError if local weights were written after `revision` was computed."""
        for checkpoint in filter(None, (self, self.peft)):
            if get_cache_keys(checkpoint.cache_keys) != checkpoint.cache_keys:
                raise InputError(
                    f"{checkpoint.source} was written to after the evaluation began. "
                    "Evaluate a copy of it, or wait until its training has ended."
                )

    def fetch_file(self, name: str) -> Path | None:
        """Return the local path of the file `name`, downloading it if necessary, or None if it is missing."""
        if self.is_local:
            return path if (path := Path(self.source, name)).is_file() else None
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.source, name, revision=self.revision))
        except (OSError, LookupError):
            return None

    def fetch_directory(self, patterns: list[str] | None = None) -> Path:
        """Return a local directory with the files that match `patterns`, or with all files."""
        if self.is_local:
            return Path(self.source)
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(self.source, revision=self.revision, allow_patterns=patterns))


def find_checkpoint(model: str, revision: str | None, role: str = "model") -> Checkpoint:
    """Return the transformers checkpoint `model`. For a PEFT adapter, return its base model with `peft` set.

    `role` is what error messages call the checkpoint.
    """
    checkpoint, marker = locate_checkpoint(model, revision, (CONFIG_FILE, PEFT_CONFIG_FILE), role)
    # On the Hub, requesting a second file for every model would slow each start.
    may_be_adapter = checkpoint.is_local or marker.name == PEFT_CONFIG_FILE
    if not (may_be_adapter and (peft_path := checkpoint.fetch_file(PEFT_CONFIG_FILE))):
        return replace(checkpoint, config=_read_config(marker))
    peft = replace(checkpoint, config=_read_config(peft_path))
    if not (base_model := peft.config.get("base_model_name_or_path")):
        raise InputError(f"{peft_path} does not name its base model. Fill in base_model_name_or_path.")
    base, marker = locate_checkpoint(
        str(base_model), peft.config.get("revision"), [CONFIG_FILE], f"{model} adapter's base model"
    )
    return replace(base, config=_read_config(marker), peft=peft)


def locate_checkpoint(
    model: str, revision: str | None, markers: Sequence[str], role: str = "model"
) -> tuple[Checkpoint, Path]:
    """Return the checkpoint in the directory or Hub repository `model`, and the path of its marker file.

    The marker is the first of the file names `markers` that exists. Raises InputError if none does.
    """
    # `model` may be a command line that lacks its `command:` prefix and contains an API key.
    label = f"{role} {redact_secrets(model)!r}"
    directory = Path(model).expanduser()
    if model and directory.is_dir():
        marker = next((directory / name for name in markers if (directory / name).is_file()), None)
        if marker is None:
            raise InputError(f"The {label} has no {markers[0]}. Give the directory that contains the model.")
        paths = [path for path in directory.iterdir() if not path.name.startswith(_IGNORED_PREFIXES)]
        cache_keys = get_cache_keys(find_model_files(directory))
        revision = compute_files_digest([*paths, *directory.glob("*-lora/*")])
        return Checkpoint(str(directory), revision, is_local=True, cache_keys=cache_keys), marker
    invalid_name_error = InputError(
        f"The {label} is not a directory. Give the model's directory, or a Hub id."
    )
    if directory.exists() or model.startswith((".", "/", "~")):
        raise invalid_name_error

    from huggingface_hub import errors, hf_hub_download

    failures = []
    for name in markers:
        try:
            marker = Path(hf_hub_download(model, name, revision=revision))
        except errors.HFValidationError:
            raise invalid_name_error from None
        except OSError as error:
            failures.append(error)
        else:
            # The cache stores a file in a directory that is named after the commit.
            return Checkpoint(model, marker.parent.name, is_local=False), marker
    remedy = (
        f"the Hub has no {markers[0]} for it. Check the id and the revision (`asr-atlas models` lists some "
        "ids). For a private model, run `hf auth login`."
    )
    remedies: dict[Any, str] = dict.fromkeys(("repository", "revision", "file"), remedy)
    with translate_hub_errors("download the", f"{label}, which is not a local directory", remedies=remedies):
        raise failures[0]


def has_saved_language(checkpoint: Checkpoint) -> bool:
    """Return whether `checkpoint` is a Whisper model whose saved settings force a language or translation."""
    if checkpoint.config.get("model_type") != "whisper":
        return False
    name = "generation_config.json"
    path = (checkpoint.peft and checkpoint.peft.fetch_file(name)) or checkpoint.fetch_file(name)
    config = _read_config(path) if path else {}
    forced_ids = dict(config.get("forced_decoder_ids") or checkpoint.config.get("forced_decoder_ids") or ())
    translate_id = (config.get("task_to_id") or {}).get("translate")
    # The keys of `forced_ids` are positions in the prompt: 1 is the language, and 2 is the task.
    is_translating = config.get("task") == "translate" or (translate_id and forced_ids.get(2) == translate_id)
    return bool(config.get("language") or is_translating or (len(forced_ids) > 1 and forced_ids.get(1)))


def find_model_files(directory: Path, suffixes: Sequence[str] = WEIGHT_SUFFIXES) -> list[Path]:
    """Return the files in `directory` with one of `suffixes`, except a Trainer's state."""
    paths = (path for path in directory.glob("*") if path.suffix in suffixes)
    return [path for path in paths if not path.name.startswith(_IGNORED_PREFIXES)]


def get_cache_keys(paths: Iterable[Path]) -> dict[Path, str]:
    """Return the cache key of each file among `paths`."""
    return {path: get_file_cache_key(path) for path in paths if path.is_file()}


def compute_files_digest(paths: Iterable[Path]) -> str:
    """Return one hash of the names and contents of the files among `paths`."""
    return compute_json_digest(sorted((path.name, compute_digest(path)) for path in paths if path.is_file()))


def _read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is not a model configuration ({error}). Fetch the model again.") from error
