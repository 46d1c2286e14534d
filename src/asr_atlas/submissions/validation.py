"""Validating that an untrusted model is safe to load: public, pinned, in safetensors and without code."""

import json
import re
from pathlib import Path

from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hub import HubError, is_repo_id, translate_hub_errors

_REVISION = re.compile(r"\w[\w./-]{0,199}", re.ASCII)
_HUB_URL_PREFIX = re.compile(r"^(https?://)?(www\.)?(huggingface\.co|hf\.co)/")
_WEIGHTS_FILE, _WEIGHTS_INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
_CONFIG_FILES = ("config.json", "preprocessor_config.json", "tokenizer_config.json", _WEIGHTS_INDEX_FILE)
_MAX_CONFIG_MIB = 10


def validate_submitted_model(model: str, revision: str, max_gb: float) -> tuple[str, str]:
    """Return the Hub's spelling of the id or URL `model`, and the commit of `revision` (blank for main).

    Raises InputError if the model is not safe to load, or has over `max_gb` of weights.
    """
    from huggingface_hub import HfApi

    model, revision = _HUB_URL_PREFIX.sub("", model.strip()).rstrip("/"), revision.strip() or "main"
    # A repository id has no colon, so it is never a command, a Python object or a service.
    if not is_repo_id(model):
        raise InputError("Give the model's id on the Hub as owner/name, such as openai/whisper-small.")
    if not _REVISION.fullmatch(revision):
        raise InputError("Give the revision as a branch, a tag or a commit, or leave it blank for main.")
    # With the operator's token, submitters could discover the operator's private models.
    api = HfApi(token=False)
    try:
        with translate_hub_errors("look up", model):
            info = api.model_info(model, revision=revision, files_metadata=True, timeout=20)
    except HubError as error:
        if error.status in (401, 404):
            raise InputError(f"The Hub has no public model {model} at {revision}. Check both.") from None
        raise
    if info.gated:
        raise InputError(f"{model} is gated. Submit a model that anyone can download.")
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    _validate_file_list(model, sizes, max_gb)
    for name in filter(sizes.__contains__, _CONFIG_FILES):
        if sizes[name] > _MAX_CONFIG_MIB * 2**20:
            raise InputError(f"{name} of {info.id} is larger than {_MAX_CONFIG_MIB} MiB.")
        with translate_hub_errors("read", info.id):
            path = Path(str(api.hf_hub_download(info.id, name, revision=info.sha, token=False)))
        _validate_config(info.id, name, path.read_bytes())
    return info.id, str(info.sha)


def _validate_file_list(model: str, sizes: dict[str, int], max_gb: float) -> None:
    if "config.json" not in sizes:
        raise InputError(f"{model} has no config.json, so transformers cannot load it.")
    if _WEIGHTS_FILE not in sizes and _WEIGHTS_INDEX_FILE not in sizes:
        raise InputError(
            f"{model} has no {_WEIGHTS_FILE}. Other formats can run code when they load: save the model "
            "with a recent `save_pretrained`."
        )
    if "adapter_config.json" in sizes:
        raise InputError(f"{model} is an adapter, whose base model cannot be pinned. Merge the two first.")
    gigabytes = sum(size for name, size in sizes.items() if name.endswith(".safetensors")) / 1e9
    if gigabytes > max_gb:
        raise InputError(f"{model} has {gigabytes:.3g} GB of weights, and the limit is {max_gb:g} GB.")


def _validate_config(model: str, name: str, content: bytes) -> None:
    try:
        config = dict(json.loads(content))
        shards = dict(config.get("weight_map", {})).values()
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"{name} of {model} is not a valid configuration. Upload it again.") from None
    if config.get("auto_map") or config.get("custom_pipelines"):
        raise InputError(f"{model} needs code from its repository ({name}), and no such code is run here.")
    # These fields could still direct transformers to a pickle.
    weights = [*shards, config.get("transformers_weights", _WEIGHTS_FILE)]
    if not all(str(file).endswith((".safetensors", ".safetensors.index.json")) for file in weights):
        raise InputError(f"{name} of {model} names weights that are not safetensors.")
