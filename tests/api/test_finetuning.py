"""How `finetune` reads its datasets."""

import json
from pathlib import Path

import pandas as pd
import pytest
from support.tone_speech import make_tone_corpus

from asr_atlas import finetune
from asr_atlas.api.finetuning import build_test_job
from asr_atlas.api.options import FinetuneOptions

SHARED = {"language": "es", "text_column": "words", "encoding": "cp1250", "unit": "char"}
TRAINING_DATA_ONLY = {"config": "c", "dataset_revision": "v2", "time_unit": "ms", "channel_numbering": "none"}


@pytest.mark.parametrize(
    ("test", "inherited"),
    [("a.csv", SHARED | TRAINING_DATA_ONLY), (Path("a.csv"), SHARED | TRAINING_DATA_ONLY), ("b.csv", SHARED)],
)
def test_test_data_inherits_all_reading_options_only_if_it_is_the_training_data(test, inherited, monkeypatch):
    monkeypatch.setattr("asr_atlas.api.finetuning.build_job", lambda datasets, options: options)
    options = FinetuneOptions(test=test, split="train", corpus="x", seed=3, **SHARED, **TRAINING_DATA_ONLY)
    assert build_test_job(["a.csv"], options).get_given().keys() == {*inherited, "overwrite"}


@pytest.mark.slow
def test_rows_in_memory_are_training_validation_and_test_data(tmp_path):
    from support.tiny_models import build_tiny_model

    model = build_tiny_model("wav2vec2", tmp_path / "ctc", norm="layer")
    rows = [json.loads(line) for line in make_tone_corpus(tmp_path / "data").read_text().splitlines()]
    train, validation, test = rows[:8], rows[8:11], rows[11:]
    result = finetune(
        model,
        pd.DataFrame(train),
        validation=validation,
        test=pd.DataFrame(test),
        out=tmp_path / "out",
        steps=1,
        batch_size=2,
        cpu=True,
    )
    assert [usage.clips for usage in result.record.shares] == [8]
    assert result.record.validation_clips == 3
    assert result.scores.to_pandas()["clips"].tolist() == [3, 3]
