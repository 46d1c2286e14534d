"""The contamination caveat of a fine-tune depends on its training clips, and not on the corpus's name."""

import shutil

import pytest
from support.tone_speech import make_tone_row, synthesize_tones, write_rows

from asr_atlas import evaluate_model
from asr_atlas.api.finetuning import finetune
from asr_atlas.audio.encoding import encode
from asr_atlas.systems.contamination import TRAINING_INDEX_FILE

pytestmark = pytest.mark.slow

LONG_SENTENCE = "Trenul de noapte ajunge la opt."
TRAINING_OPTIONS = {"steps": 1, "batch_size": 2, "cpu": True, "leave_out_unfit": True}


@pytest.fixture(scope="module")
def finetuned_model(ctc, tmp_path_factory):
    directory = tmp_path_factory.mktemp("trained")
    rows = {
        "trained": make_tone_row(directory, "a", split="train", speaker="ana", recording="monday"),
        "span": make_tone_row(directory, "b", split="train", speaker="", start=0.25, end=0.75, text="ab"),
        "long": make_tone_row(directory, "c", split="train", speaker="", text=LONG_SENTENCE),
        "prompt": make_tone_row(directory, "d", split="train", speaker="", text=f"{LONG_SENTENCE} Da."),
        "validated": make_tone_row(directory, "e", split="validation"),
        "held out": make_tone_row(directory, "f", split="test"),
        "read again": make_tone_row(directory, "g", split="test", speaker="", text=f"{LONG_SENTENCE} Da."),
    }
    finetune(
        ctc, write_rows(directory / "calls.jsonl", rows.values()), out=directory / "model", **TRAINING_OPTIONS
    )
    return directory / "model", rows


def evaluate_contamination(model, rows, directory, corpus="renamed"):
    dataset = write_rows(directory / f"{corpus}.jsonl", [row | {"split": "test"} for row in rows])
    results = evaluate_model(str(model), dataset, out=directory / corpus)
    (system,) = results.ranking.systems
    return [caveat.reason for caveat in system.caveats if caveat.label == "possibly contaminated"]


def test_held_out_clips_of_the_training_corpus_get_no_caveat(finetuned_model, tmp_path):
    model, rows = finetuned_model
    other_reader = make_tone_row(tmp_path, "new", text=LONG_SENTENCE)
    assert (
        evaluate_contamination(model, [rows["held out"], rows["read again"], other_reader], tmp_path, "calls")
        == []
    )


def test_overlap_with_training_data_is_found_under_any_corpus_name(finetuned_model, tmp_path):
    model, rows = finetuned_model
    (tmp_path / "again.flac").write_bytes(encode(synthesize_tones("ab") / 2))
    overlapping = [
        *(rows[name] for name in ("trained", "span", "validated", "held out")),
        make_tone_row(tmp_path, "same speaker", speaker="ana"),
        make_tone_row(tmp_path, "same recording", recording="monday"),
        rows["long"] | {"audio": "again.flac"},
    ]
    assert evaluate_contamination(model, overlapping, tmp_path) == [
        "of the clips of renamed, 3 share their audio, 1 shares its recording's name, "
        "1 shares its speaker's name, 1 shares its sentence with its fine-tuning data"
    ]
    assert evaluate_contamination(model, overlapping[3:6], tmp_path, "calls-test") == [
        "of the clips of calls-test, 1 shares its recording, 1 shares its speaker with its fine-tuning data"
    ]


def test_stage_without_a_training_index_is_matched_by_corpus_name_after_a_later_stage(
    finetuned_model, tones, tmp_path
):
    model, rows = finetuned_model
    (shutil.copytree(model, tmp_path / "first") / TRAINING_INDEX_FILE).unlink()
    finetune(tmp_path / "first", tones, out=tmp_path / "second", **TRAINING_OPTIONS)
    assert evaluate_contamination(tmp_path / "second", [rows["held out"]], tmp_path, "calls") == [
        "the model's makers list calls among its training data"
    ]
