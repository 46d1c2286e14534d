"""The selection of training data, the leak checks, and their description in the card."""

import shutil

import numpy as np
import pytest
from huggingface_hub import ModelCard
from support.recordings import make_clip
from support.tone_speech import make_tone_corpus, make_tone_row, synthesize_tones, write_rows

from asr_atlas import InputError
from asr_atlas.api.finetuning import finetune
from asr_atlas.api.selecting import DataOptions
from asr_atlas.api.training_data import build_training_data, load_training_splits
from asr_atlas.audio.encoding import encode
from asr_atlas.corpora.group_keys import GROUP_FIELDS
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.training.examples import AudioStore, build_target_texts, write_audio_store
from asr_atlas.training.plan import summarize_corpus_usage

OPTIONS = {"steps": 1, "batch_size": 2, "cpu": True}


@pytest.mark.slow
@pytest.mark.parametrize("field", ["speaker", "recording", "audio"])
@pytest.mark.parametrize("split", ["test", "validation"])
def test_overlap_with_the_other_splits_of_the_dataset_is_rejected(field, split, ctc, tmp_path):
    rows = [
        make_tone_row(tmp_path, name, split=name, recording=name) for name in ("train", "validation", "test")
    ]
    leaking = next(row for row in rows if row["split"] == split)
    if field == "audio":
        shutil.copyfile(rows[0]["audio"], leaking["audio"])
    else:
        leaking[field] = rows[0][field]
    with pytest.raises(InputError, match=f"{split} .* share their {field} with the training data"):
        finetune(ctc, write_rows(tmp_path / "data.jsonl", rows), out=tmp_path / "out", **OPTIONS)


@pytest.mark.slow
def test_only_a_speaker_or_recording_may_be_shared_on_request(ctc, tmp_path):
    data = make_tone_corpus(tmp_path, train=2, validation=1, test=1, speaker="me")
    assert finetune(ctc, data, out=tmp_path / "out", allow_shared="speaker", **OPTIONS).record.finished
    with pytest.raises(InputError, match="should be 'speaker' or 'recording'"):
        finetune(ctc, data, out=tmp_path / "other", allow_shared="audio", **OPTIONS)


@pytest.mark.slow
def test_second_stage_records_both_stages_and_detects_leaks_from_the_first(ctc, tones, tmp_path):
    basque = make_tone_corpus(tmp_path, "basque", train=2, language="eu", license="CC-BY-NC-4.0")
    synthetic = make_tone_corpus(tmp_path, "<b>voices", train=3, language="pt-PT", synthetic=True)
    first, second = tmp_path / "first", tmp_path / "second"
    finetune(ctc, tones, out=first, **OPTIONS)
    with pytest.raises(
        InputError, match=r"was fine-tuned on data that overlaps the test set.* 8 share their audio"
    ):
        finetune(first, basque, out=second, test=tones, test_split="train", **OPTIONS)

    record = finetune(first, [basque, synthetic], out=second, **OPTIONS).record
    assert [(usage.stage, usage.language, usage.clips, usage.synthetic) for usage in record.shares] == [
        (1, "es", 8, 0),
        (2, "eu", 2, 0),
        (2, "pt-PT", 3, 3),
    ]
    card = ModelCard.load(second / "README.md")
    assert (card.data.datasets, card.data.language) == (["tones", "basque", "<b>voices"], ["es", "eu", "pt"])
    assert "<b>" not in card.text
    files = [path for path in second.rglob("*.*") if path.is_file()]
    assert not any(str(tmp_path.parent).encode() in path.read_bytes() for path in files)


def test_without_a_validation_split_whole_speakers_are_held_out(tmp_path):
    rows = [make_tone_row(tmp_path, f"clip-{number}", speaker=f"s{number % 4}") for number in range(12)]
    data = build_training_data(
        load_training_splits([write_rows(tmp_path / "all.jsonl", rows)], DataOptions()), GROUP_FIELDS
    )
    assert (len(data.train), len(data.validation)) == (9, 3)
    assert not {clip.speaker for clip in data.train} & {clip.speaker for clip in data.validation}

    one_speaker = write_rows(tmp_path / "one.jsonl", [row | {"speaker": "me"} for row in rows])
    with pytest.raises(InputError, match="Set `validation`"):
        build_training_data(load_training_splits([one_speaker], DataOptions()), GROUP_FIELDS)
    assert len(load_training_splits([one_speaker], DataOptions(), [tmp_path / "all.jsonl"]).validation) == 12


def test_test_data_is_never_trained_on_by_default(tmp_path):
    only_test = make_tone_corpus(tmp_path, train=0, validation=0)
    with pytest.raises(InputError, match="only test clips"):
        load_training_splits([only_test], DataOptions())
    assert len(load_training_splits([only_test], DataOptions(split=["test"])).train) == 3
    with pytest.raises(InputError, match="is a benchmark"):
        load_training_splits(["ro-n3ws"], DataOptions())


@pytest.mark.slow
def test_clips_that_do_not_fit_are_rejected_or_recorded_and_never_truncated(whisper, ctc, tones, tmp_path):
    rows = [make_tone_row(tmp_path, name) for name in ("fine", "long", "wordy", "blank")]
    (tmp_path / "long.flac").write_bytes(encode(synthesize_tones("ab", letter_seconds=7.6)))
    rows[2]["text"], rows[3]["text"] = "ab " * 40, "..."
    data, options = write_rows(tmp_path / "data.jsonl", rows), OPTIONS | {"validation": tones}
    message = r"1 longer than 30 s \('long'\); 1 over 24 tokens \('wordy'\); 1 without words \('blank'\)"
    with pytest.raises(InputError, match=message):
        finetune(whisper, data, out=tmp_path / "out", **options)

    fewer = write_rows(tmp_path / "fewer.jsonl", [rows[0], rows[2]])
    record = finetune(ctc, fewer, out=tmp_path / "out", leave_out_unfit=True, **options).record
    assert record.left_out == {"more letters than frames": ["wordy"]}
    assert "more letters than frames: 1 clip" in (tmp_path / "out" / "README.md").read_text()


def test_normalized_targets_spell_numbers_in_each_clips_language():
    clips = [make_clip("a", text="Am 2  mere."), make_clip("b", text="¡Son 3!", language="es")]
    assert build_target_texts(clips, Protocol(), normalized=False) == ["Am 2 mere.", "¡Son 3!"]
    romanian, spanish = build_target_texts(clips, Protocol(), normalized=True)
    assert romanian in ("am doi mere", "am două mere")
    assert spanish == "son tres"


def test_audio_store_returns_each_clip_in_any_order(tmp_path):
    clips = [make_clip(text, synthesize_tones(text)) for text in ("a", "zab", "ba")]
    write_audio_store(tmp_path / "audio.pcm", clips)
    store = AudioStore(tmp_path / "audio.pcm")
    for index in (2, 0, 1):
        assert store.read_waveform(index).dtype == np.float32
        np.testing.assert_allclose(store.read_waveform(index), clips[index].load_waveform(), atol=2**-15)


def test_training_corpus_named_after_its_speaker_gets_a_pseudonym():
    clips = [
        make_clip(corpus, corpus=corpus, speaker="María Zubeldia") for corpus in ("maria_zubeldia-2", "calls")
    ]
    usages = summarize_corpus_usage(clips, seconds=[1.0, 1.0], stage=1)
    assert [usage.corpus for usage in usages] == ["speaker-1-2", "calls"]
