"""The model card, whose metadata gives `eval` and the Hub the model's languages and training data."""

from pathlib import Path

import yaml

from asr_atlas.results.formatting import RATE_NAMES, format_duration, format_percent
from asr_atlas.systems.catalogue import allows_commercial_use
from asr_atlas.systems.checkpoint import PEFT_CONFIG_FILE
from asr_atlas.systems.model_card import MODEL_TAG
from asr_atlas.tables.export import to_markdown
from asr_atlas.tables.grid import Grid
from asr_atlas.text.languages import get_base_language
from asr_atlas.training.record import TrainingRecord
from asr_atlas.utils.formatting import format_count, join_words


def write_card(record: TrainingRecord, directory: Path) -> None:
    """Write the README.md of the model in `directory`, from `record`."""
    languages = list(dict.fromkeys(usage.language for usage in record.shares))
    # A non-commercial licence of the data may apply to the model, so the base model's is then omitted.
    licenses = {name for usage in record.shares for name in usage.licenses}
    is_restricted = any(allows_commercial_use(name) is False for name in licenses)
    metadata = {
        "library_name": "peft" if (directory / PEFT_CONFIG_FILE).exists() else "transformers",
        "pipeline_tag": "automatic-speech-recognition",
        # The Hub accepts no region in this field.
        "language": list(dict.fromkeys(map(get_base_language, languages))),
        "language_bcp47": [tag for tag in languages if "-" in tag],
        "output_language": record.output_language,
        "license": None if is_restricted else (record.license or "").lower(),
        "base_model": record.base if record.base_is_on_hub else None,
        "datasets": list(dict.fromkeys([*(usage.corpus for usage in record.shares), *record.base_corpora])),
        "tags": [MODEL_TAG],
    }
    settings = {"base model": record.base, **record.settings, "hardware": record.hardware, **record.versions}
    rows = [[name.replace("_", " "), str(value)] for name, value in settings.items() if value is not None]
    sections = {"Training data": _build_data_table(record)}
    sections["Settings"] = Grid(["Setting", "Value"], rows, text_columns=["Value"])
    if any(result.step for result in record.checks):
        sections["Validation"] = build_validation_table(record)
    front_matter = yaml.safe_dump({key: value for key, value in metadata.items() if value}, sort_keys=False)
    text = f"---\n{front_matter}---\n\n# A speech recognizer fine-tuned with ASR Atlas\n"
    text += "".join(f"\n## {title}\n\n{to_markdown(grid)}" for title, grid in sections.items())
    (directory / "README.md").write_text(text, encoding="utf-8", errors="replace")


def build_validation_table(record: TrainingRecord) -> Grid:
    """Return the training loss and the validation error rates of each checkpoint in `record`."""
    best = record.best
    rate_names = dict.fromkeys([RATE_NAMES[best.unit], "CER"])
    rows = []
    for result in record.checks:
        rates = {"CER": result.cer, RATE_NAMES[best.unit]: result.rate}
        loss = f"{record.losses[result.step]:.3f}" if result.step in record.losses else ""
        status = "kept" if result.step == best.step else ""
        rows.append([f"{result.step:,}", loss, *(format_percent(rates[name]) for name in rate_names), status])
    notes = [
        f"{format_count(record.validation_clips, 'validation clip')}; {best.signature}.",
        "These clips selected the checkpoint, so its score on them is optimistic.",
    ]
    if record.before and record.before.rate <= best.rate:
        notes.append("No checkpoint did better than the model that training started from (step 0).")
    header = ["Step", "Training loss", *(f"{name} (%)" for name in rate_names), "Checkpoint"]
    return Grid(header, rows, notes=notes, text_columns=["Checkpoint"])


def _build_data_table(record: TrainingRecord) -> Grid:
    header = ["Stage", "Corpus", "Language", "Clips", "Length", "Synthetic", "Unreviewed", "Licence"]
    rows = []
    for usage in record.shares:
        row = [str(usage.stage), usage.corpus, usage.language, f"{usage.clips:,}"]
        row += [format_duration(usage.seconds), f"{usage.synthetic:,}", f"{usage.unreviewed:,}"]
        rows.append([*row, ", ".join(usage.licenses) or "not stated"])
    notes = [
        f"Excluded as {reason}: {format_count(len(ids), 'clip')}." for reason, ids in record.left_out.items()
    ]
    if record.test_clips:
        clips = format_count(record.test_clips, "test clip")
        fields = join_words(record.kept_apart, conjunction="or")
        notes.append(f"The last stage was checked against {clips}, and no shared {fields} was found.")
    else:
        notes.append("The last stage was not checked against any test set.")
    return Grid(header, rows, notes=notes, key_columns=3, text_columns=["Licence"])
