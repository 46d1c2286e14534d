"""Metadata of a checkpoint without a catalogue entry, from its model card and its weight file headers."""

import logging
import math
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from asr_atlas.systems.catalogue import CatalogueEntry, allows_commercial_use, find_entry
from asr_atlas.systems.checkpoint import Checkpoint
from asr_atlas.systems.contamination import TRAINING_INDEX_FILE, read_training_index
from asr_atlas.systems.languages import parse_model_code

logger = logging.getLogger(__name__)

# The card tag of models that this package fine-tuned.
MODEL_TAG = "asr-atlas"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(\n|$)", re.DOTALL)


def describe_checkpoint(model: str, family: str, checkpoint: Checkpoint) -> CatalogueEntry:
    """Return an entry with the id `model`, from the catalogue or else from the files of `checkpoint`."""
    if entry := find_entry(model):
        return replace(entry, id=model)
    card = _read_card(checkpoint.peft or checkpoint)
    tags = [parse_model_code(code) for code in card["language"]]
    license_id = next(iter(card["license"]), None)
    # A fine-tune inherits the training data and the licence restrictions of its base model.
    base_names = [checkpoint.source] if checkpoint.peft else card["base_model"]
    bases = list(filter(None, map(find_entry, base_names)))
    # Indexed corpora are checked clip by clip. Listing them here would also flag their held-out clips.
    indexed_corpora = read_training_index(find_training_file(checkpoint, TRAINING_INDEX_FILE)).corpora
    corpora = [name for name in card["datasets"] if name not in indexed_corpora]
    corpora += [corpus for base in bases for corpus in base.training_corpora]
    is_restricted = any(base.commercial_use is False for base in bases)
    return CatalogueEntry(
        id=model,
        family=family,
        parameters=_count_parameters(checkpoint),
        license=license_id,
        commercial_use=False if is_restricted else allows_commercial_use(license_id),
        open_weights=None if (checkpoint.peft or checkpoint).is_local else True,
        languages=tuple(sorted({tag for tag in tags if tag})),
        # Cards write "multilingual" for languages that they do not list.
        has_more_languages=None in tags,
        training_corpora=tuple(dict.fromkeys(corpora)),
        output_language=next(filter(None, map(parse_model_code, card["output_language"])), None),
    )


def find_training_file(checkpoint: Checkpoint, name: str) -> Path | None:
    """Return the path of the file `name` that fine-tuning saved with `checkpoint`, or None.

    It is requested from the Hub only for a model whose card has `MODEL_TAG`.
    """
    source = checkpoint.peft or checkpoint
    return source.fetch_file(name) if source.is_local or MODEL_TAG in _read_card(source)["tags"] else None


def _read_card(checkpoint: Checkpoint) -> defaultdict[str, list[str]]:
    """Return the card's metadata, with each value as a list of non-empty strings."""
    path = checkpoint.fetch_file("README.md")
    match = _FRONT_MATTER.match(path.read_text(encoding="utf-8-sig", errors="replace")) if path else None
    card = defaultdict[str, list[str]](list)
    try:
        # The default loader would read Norwegian, `no`, as False.
        metadata = yaml.load(match[1], yaml.BaseLoader) if match else None
    except (yaml.YAMLError, RecursionError):
        logger.warning("The metadata in %s is not YAML, so the licence and languages are unknown.", path)
        return card
    if isinstance(metadata, dict):
        for key, value in metadata.items():
            values = value if isinstance(value, list) else [value]
            card[key] = [text for text in values if isinstance(text, str) and text not in ("", "null", "~")]
    return card


def _count_parameters(checkpoint: Checkpoint) -> int | None:
    from huggingface_hub import get_safetensors_metadata, try_to_load_from_cache
    from safetensors import safe_open

    source, revision = checkpoint.source, checkpoint.revision
    try:
        if checkpoint.is_local:
            paths = list(Path(source).glob("model*.safetensors"))
        else:
            cached = try_to_load_from_cache(source, "model.safetensors", revision=revision)
            if not isinstance(cached, str):
                return sum(get_safetensors_metadata(source, revision=revision).parameter_count.values())
            paths = [Path(cached)]
        files: list[Any] = [safe_open(path, "numpy") for path in paths]
        shapes = [file.get_slice(name).get_shape() for file in files for name in file.offset_keys()]
        return sum(map(math.prod, shapes)) or None
    except Exception:  # The count is only displayed, and loading will report whatever is wrong.
        return None
