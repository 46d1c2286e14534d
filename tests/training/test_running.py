"""The training loop: the best checkpoint, resuming, several processes, and the command."""

import json
import signal
import socket
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from support.tiny_models import build_tiny_model
from support.tone_speech import make_tone_row, synthesize_tones, write_rows
from support.training_processes import start_command, wait_for_exit

from asr_atlas import InputError, evaluate_model
from asr_atlas.api.finetuning import finetune
from asr_atlas.audio.encoding import encode
from asr_atlas.cli.main import main
from asr_atlas.systems.checkpoint import find_checkpoint
from asr_atlas.training.config import merge_training_options
from asr_atlas.training.record import TRAINING_RECORD, WORK_DIRECTORY, ValidationResult, read_training_record
from asr_atlas.training.trainer import _TrainingRun
from asr_atlas.utils.errors import Option, RunError

pytestmark = pytest.mark.slow

OPTIONS = {"steps": 2, "batch_size": 2, "validate_every": 2, "learning_rate": 1e-2, "cpu": True}


def build_command(model, data, out, **options):
    flags = [
        word for name, value in options.items() for word in Option(name, value).format_flag().split(" ", 1)
    ]
    return ["finetune", f"--model={model}", f"--train={data}", f"--out={out}", *flags]


def load_weights(directory):
    return load_file(directory / "model.safetensors")


def mock_validation_rates(monkeypatch, rates):
    def score_checkpoint(self, step):
        if isinstance(rate := rates[step], BaseException):
            raise rate
        return ValidationResult(step=step, rate=rate, cer=rate, unit="word", signature="scripted")

    monkeypatch.setattr(_TrainingRun, "_score_checkpoint", score_checkpoint)


@pytest.fixture(scope="module")
def deterministic_ctc(tmp_path_factory):
    """A model without dropout or masking, whose only randomness in training is the order of the clips."""
    no_dropout = {f"{name}_dropout": 0.0 for name in ("hidden", "attention", "activation", "final")}
    directory = tmp_path_factory.mktemp("deterministic")
    return build_tiny_model(
        "wav2vec2", directory, norm="layer", mask_time_prob=0.0, layerdrop=0.0, **no_dropout
    )


def test_killed_run_resumes_to_the_same_step_and_the_same_weights(ctc, tones, tmp_path, capsys):
    options = OPTIONS | {"steps": 9, "validate_every": 3}
    command = build_command(ctc, tones, tmp_path / "killed", **options)
    assert wait_for_exit(start_command(command, kill_at_step=6)) == -signal.SIGKILL
    assert (tmp_path / "killed" / WORK_DIRECTORY / "checkpoint-6").is_dir()

    assert main(command) == 0
    assert "Resuming from step 3 of 9" in capsys.readouterr().err
    resumed = read_training_record(tmp_path / "killed" / TRAINING_RECORD)
    uninterrupted = finetune(ctc, tones, out=tmp_path / "uninterrupted", **options)
    assert (resumed.saved_step, resumed.checks) == (9, uninterrupted.record.checks)
    assert resumed.losses == pytest.approx(uninterrupted.record.losses, rel=1e-5)
    torch.testing.assert_close(load_weights(tmp_path / "killed"), load_weights(tmp_path / "uninterrupted"))
    assert not (tmp_path / "killed" / WORK_DIRECTORY).exists()


def test_best_checkpoint_is_kept_across_an_interrupted_validation(ctc, tones, tmp_path, monkeypatch):
    options = OPTIONS | {"steps": 4, "validate_every": 1}
    mock_validation_rates(monkeypatch, {0: 0.1, 1: 0.9, 2: 0.4, 3: 0.7, 4: KeyboardInterrupt()})
    with pytest.raises(KeyboardInterrupt):
        finetune(ctc, tones, out=tmp_path, **options)
    assert not (tmp_path / WORK_DIRECTORY / "checkpoint-1").exists()
    assert not (tmp_path / "config.json").exists()
    best_weights = {
        name: value.clone()
        for name, value in load_weights(tmp_path / WORK_DIRECTORY / "checkpoint-2").items()
    }

    mock_validation_rates(monkeypatch, {4: 0.5})
    record = finetune(ctc, tones, out=tmp_path, **options).record
    assert [check.rate for check in record.checks] == [0.1, 0.9, 0.4, 0.7, 0.5]
    torch.testing.assert_close(load_weights(tmp_path), best_weights, atol=0, rtol=0)
    assert "No checkpoint did better" in (tmp_path / "README.md").read_text()


def test_accumulation_and_two_processes_train_as_one_large_batch(deterministic_ctc, tones, tmp_path):
    options = OPTIONS | {"steps": 4, "learning_rate": 1e-3}
    one = finetune(deterministic_ctc, tones, out=tmp_path / "one", **options | {"batch_size": 4}).record
    accumulated = finetune(
        deterministic_ctc, tones, out=tmp_path / "accumulated", accumulation=2, **options
    ).record
    with socket.create_server(("127.0.0.1", 0)) as server:
        environment = {
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(server.getsockname()[1]),
            "WORLD_SIZE": "2",
        }
    processes = [
        start_command(
            build_command(deterministic_ctc, tones, tmp_path / "two", **options),
            environment=environment | {"RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"},
            stdout_path=tmp_path / rank,
        )
        for rank in "01"
    ]
    assert [wait_for_exit(process) for process in processes] == [0, 0]
    assert ["The model is in" in (tmp_path / rank).read_text() for rank in "01"] == [True, False]
    two = read_training_record(tmp_path / "two" / TRAINING_RECORD)
    assert two.settings["processes"] == 2
    assert two.losses == pytest.approx(one.losses, rel=1e-3)
    assert accumulated.losses == pytest.approx(one.losses, rel=1e-3)
    assert two.before == one.before


def test_command_scores_before_and_after_and_validates_as_eval_does(ctc, tones, tmp_path, capsys):
    assert main(build_command(ctc, tones, tmp_path / "out", test=tones, **OPTIONS)) == 0
    printed = capsys.readouterr().out
    assert "kept" in printed
    scores = json.loads((tmp_path / "out" / "test" / "scores.json").read_text())
    assert {system["model"].partition(" [")[0] for system in scores["systems"]} == {ctc.name, "out"}
    assert "contaminated" not in printed
    assert scores["comparison"]["pairs"][0]["clips"] == 3

    eval_arguments = ["--dataset", str(tones), "--split", "validation", "--out", str(tmp_path / "eval")]
    assert main(["eval", "--model", str(tmp_path / "out"), *eval_arguments]) == 0
    (system,) = json.loads((tmp_path / "eval" / "scores.json").read_text())["systems"]
    best = read_training_record(tmp_path / "out" / TRAINING_RECORD).best
    assert (system["wer"], system["cer"], system["signature"]) == (best.rate, best.cer, best.signature)


def test_validation_splits_a_long_clip_as_eval_does(ctc, tones, tmp_path):
    row = make_tone_row(tmp_path, "long", text="ab zab ba")
    Path(row["audio"]).write_bytes(encode(synthesize_tones(row["text"], letter_seconds=5)))
    validation = write_rows(tmp_path / "validation.jsonl", [row])
    before = finetune(ctc, tones, out=tmp_path / "out", validation=validation, **OPTIONS).record.before
    (system,) = evaluate_model(str(ctc), validation, out=tmp_path / "eval")["systems"]
    assert (before.rate, before.cer) == (system["wer"], system["cer"])


def test_directory_is_overwritten_only_with_the_option(ctc, tones, tmp_path):
    out = tmp_path / "out"
    finetune(ctc, tones, out=out, test=tones, **OPTIONS)
    modified_time = (out / "model.safetensors").stat().st_mtime_ns
    finetune(ctc, tones, out=out, **OPTIONS)
    with pytest.raises(InputError, match="seed was 0 and is 1"):
        finetune(ctc, tones, out=out, seed=1, **OPTIONS)
    with pytest.raises(InputError, match="contains the model that training starts from"):
        finetune(out, tones, out=out, overwrite=True, **OPTIONS)
    with pytest.raises(InputError, match="is not a fine-tune"):
        finetune(ctc, tones, out=tmp_path, overwrite=True, **OPTIONS)
    assert (out / "model.safetensors").stat().st_mtime_ns == modified_time

    (out / "notes.txt").write_text("user")
    assert finetune(ctc, tones, out=out, seed=1, overwrite=True, **OPTIONS).record.settings["seed"] == 1
    assert (out / "notes.txt").read_text() == "user"
    # The scores of the discarded model are replaced without a second `overwrite`.
    scores = finetune(ctc, tones, out=out, seed=1, test=tones, **OPTIONS).scores
    assert find_checkpoint(str(out), None).revision in {system["revision"] for system in scores["systems"]}


def test_divergence_stops_the_run(ctc, tones, tmp_path):
    with pytest.raises(RunError, match="diverged"):
        finetune(
            ctc, tones, out=tmp_path, **OPTIONS | {"learning_rate": 1e30, "steps": 9, "validate_every": 9}
        )


@pytest.mark.parametrize(
    ("preset", "published"),
    [
        ("ro-n3ws-whisper-small-source", (16, 1, 1e-5, 300, 5000, None, 0)),
        ("ro-n3ws-whisper-small", (32, 2, 5e-5, 500, 20000, None, 0)),
        ("ro-n3ws-whisper-large", (32, 2, 2e-5, 3000, 20000, None, 0)),
        ("ro-n3ws-wav2vec2", (16, 2, 5e-5, 500, None, 15, 0.01)),
    ],
)
def test_presets_match_the_papers_tables_10_and_11_and_options_override_them(preset, published):
    names = "batch_size accumulation learning_rate warmup_steps steps epochs weight_decay".split()
    assert tuple(getattr(merge_training_options({"preset": preset}), name) for name in names) == published
    shorter = merge_training_options({"steps": 7}, {"preset": preset})
    assert (shorter.steps, shorter.epochs) == (7, None)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "--steps is 0"),
        ({"learning_rate": "nan"}, "--learning-rate is nan"),
        ({"steps": 2, "epochs": 1}, "--steps or --epochs, not both"),
        ({"lora": 4}, "LoRA is for Whisper and Phi-4"),
        ({"normalizer": "unfair"}, "Unknown normalizer"),
        ({"only": "a"}, "are for a --study"),
        ({"chunks": 2}, "asr-atlas dataset split"),
    ],
)
def test_invalid_option_is_reported_before_the_directory_is_created(
    options, message, ctc, tones, tmp_path, capsys
):
    assert main(build_command(ctc, tones, tmp_path / "out", **options)) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_missing_extra_is_named(ctc, tones, tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "accelerate", None)
    assert main(build_command(ctc, tones, tmp_path)) == 2
    assert 'pip install ".[training]"' in capsys.readouterr().err
