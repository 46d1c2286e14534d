"""Fine-tuning whisper-tiny on the synthetic demo clips, compared with the standard Seq2SeqTrainer recipe."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from harness import Case

# Imported by name, so that their import time is not charged to whichever side runs first.
from transformers import (
    PrinterCallback,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    WhisperForConditionalGeneration,
    WhisperProcessor,
)

from asr_atlas import finetune
from asr_atlas.api.selecting import DataOptions, select

MODEL = "openai/whisper-tiny"
STEPS, BATCH_SIZE = 8, 4


def run_stock_recipe(train: list, validation: list, output_directory: Path) -> None:
    """Do what `finetune` does: load the model, validate before and after training, and save."""
    processor = WhisperProcessor.from_pretrained(MODEL, language="es", task="transcribe")
    model = WhisperForConditionalGeneration.from_pretrained(MODEL)
    model.generation_config.language = "es"

    def collate(clips: list) -> dict[str, torch.Tensor]:
        batch = processor([clip.load_waveform() for clip in clips], sampling_rate=16_000, return_tensors="pt")
        text = processor.tokenizer([clip.text for clip in clips], padding=True, return_tensors="pt")
        return {**batch, "labels": text.input_ids.masked_fill(text.attention_mask == 0, -100)[:, 1:]}

    arguments = Seq2SeqTrainingArguments(
        output_directory,
        max_steps=STEPS,
        per_device_train_batch_size=BATCH_SIZE,
        learning_rate=1e-5,
        predict_with_generate=True,
        generation_max_length=448,
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    trainer = Seq2SeqTrainer(model, arguments, collate, train, validation)
    trainer.remove_callback(PrinterCallback)
    trainer.evaluate()
    trainer.train()
    trainer.evaluate()
    trainer.save_model()


def build_cases(work: Path) -> Iterator[Case]:
    """Yield the timing case, whose files are written to `work`."""
    clips = select(["demo"], DataOptions())[0].clips
    splits = {"train": [clip for clip in clips if clip.language != "es"]}
    splits["validation"] = [clip for clip in clips if clip.language == "es"]
    for name, split_clips in splits.items():
        rows = [f"{clip.audio}\t{clip.text}\t{clip.language}" for clip in split_clips]
        (work / f"{name}.tsv").write_text("\n".join(["audio\ttext\tlanguage", *rows]), encoding="utf-8")
    settings = {"steps": STEPS, "batch_size": BATCH_SIZE, "validate_every": STEPS, "overwrite": True}
    yield Case(
        "Fine-tune whisper-tiny",
        "Python",
        f"{STEPS} steps of {BATCH_SIZE} clips",
        partial(
            finetune,
            MODEL,
            work / "train.tsv",
            validation=work / "validation.tsv",
            out=work / "finetuned",
            **settings,
        ),
        "Seq2SeqTrainer",
        partial(run_stock_recipe, splits["train"], splits["validation"], work / "stock"),
        repeats=1,
    )
