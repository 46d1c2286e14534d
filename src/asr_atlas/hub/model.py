"""Publishing a fine-tuned model without the other files in its directory, such as test transcripts."""

import json
import logging
import tempfile
from functools import partial
from pathlib import Path

from asr_atlas.corpora.anonymizer import Anonymizer
from asr_atlas.corpora.metadata import CARD_FILE
from asr_atlas.hub.client import Target, upload_directory
from asr_atlas.runs.anonymize import NumberedPseudonyms, build_anonymizer
from asr_atlas.utils.decoding import read_text_file
from asr_atlas.utils.errors import InputError, format_values
from asr_atlas.utils.nested import map_strings

logger = logging.getLogger(__name__)

_WEIGHTS = ("*.safetensors", "*.safetensors.index.json")
# What `save_pretrained` writes for a model and its processor, and the card.
_MODEL_FILES = (
    *_WEIGHTS,
    *("config.json", "*_config.json", "chat_template.*", "tokenizer.json", "tekken.json", "*.model"),
    *("vocab.json", "merges.txt", "normalizer.json", "added_tokens.json", "special_tokens_map.json"),
    *(CARD_FILE, "LICENSE*"),
)


def publish_model(directory: Path, target: Target) -> str:
    """Upload the model files of `directory`, without local paths and credentials, and return the address."""
    if not any(directory.glob("*.safetensors")):
        raise InputError(
            f"{directory} has no weights in safetensors. Give the output directory of a finished "
            "`asr-atlas finetune`, or one that `save_pretrained` wrote."
        )
    target.validate_sources("model", [directory])
    entries = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    paths = [path for path in entries if path.is_file() and any(map(path.match, _MODEL_FILES))]
    if excluded := [path.name for path in entries if path not in paths]:
        logger.info("Not part of the model, and not uploaded: %s.", format_values(excluded, 20))
    anonymizer = build_anonymizer([], NumberedPseudonyms())
    redacted_texts = {path: text for path in paths if (text := _redact_file(path, anonymizer))}
    for change in anonymizer.describe_changes():
        logger.info("%s", change)
    with tempfile.TemporaryDirectory() as staging:
        if redacted_texts:
            directory = Path(staging)
            for path in paths:
                if path in redacted_texts:
                    (directory / path.name).write_text(redacted_texts[path], encoding="utf-8")
                else:
                    (directory / path.name).symlink_to(path.absolute())
        # An earlier model's weights would still be loaded beside the new ones.
        replaces, files = [*_WEIGHTS, "adapter_config.json"], [path.name for path in paths]
        return upload_directory(
            directory, target, "model", message="Publish the model", files=files, replaces=replaces
        )


def _redact_file(path: Path, anonymizer: Anonymizer) -> str | None:
    """Return the new text of a card or configuration that has a local path or a credential, or else None."""
    if path.name == CARD_FILE:
        lines = read_text_file(path).splitlines(keepends=True)
        redacted_lines = [anonymizer.replace_label(path.name, line) for line in lines]
        return None if redacted_lines == lines else "".join(redacted_lines)
    if not path.name.endswith("config.json"):
        return None
    try:
        config = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Save the model again.") from error
    # Special tokens and templates are not credentials, so the strict test for transcripts applies.
    redacted = map_strings(config, partial(anonymizer.replace_transcript, path.name))
    return None if redacted == config else json.dumps(redacted, indent=2) + "\n"
