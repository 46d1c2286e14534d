import os
import time

import pytest
from support.corpus_layouts import write_files
from support.directories import read_tree, remove_manifest

from asr_atlas import InputError, finetune
from asr_atlas.api.studies import run_study
from asr_atlas.training import trainer

pytestmark = pytest.mark.slow

OPTIONS = {"steps": 1, "batch_size": 2, "warmup_steps": 0, "cpu": True}


@pytest.mark.parametrize("name", ["README.md", "vocab.json"])
def test_resume_keeps_a_file_added_after_the_interruption(ctc, tones, tmp_path, monkeypatch, name):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer._TrainingRun, "_export", interrupt)
        with pytest.raises(KeyboardInterrupt):
            finetune(ctc, tones, out=tmp_path, **OPTIONS)
    (tmp_path / name).write_text("user")
    with pytest.raises(InputError, match=f"{name}.*move those files"):
        finetune(ctc, tones, out=tmp_path, **OPTIONS)
    assert (tmp_path / name).read_text() == "user"
    (tmp_path / name).unlink()
    assert finetune(ctc, tones, out=tmp_path, **OPTIONS).record.finished


@pytest.mark.parametrize("is_legacy", [False, True])
def test_overwrite_keeps_files_added_to_the_models_subdirectory(whisper, ctc, tones, tmp_path, is_legacy):
    finetune(whisper, tones, out=tmp_path, lora=2, **OPTIONS)
    if is_legacy:
        remove_manifest(tmp_path)
    write_files(tmp_path, {"adapter/notes.txt": "user"})
    if is_legacy:
        os.utime(tmp_path / "adapter/notes.txt", (time.time() + 60,) * 2)
    finetune(ctc, tones, out=tmp_path, overwrite=True, **OPTIONS)
    assert read_tree(tmp_path / "adapter") == {"notes.txt": b"user"}
    assert not (tmp_path / "generation_config.json").exists()


def test_study_rejects_a_foreign_table_before_training(ctc, tones, tmp_path):
    write_files(tmp_path, {"table.tex": "user"})
    with pytest.raises(InputError, match=r"table\.tex"):
        run_study("seeds", out=tmp_path, data={"corpus": tones}, model=str(ctc), **OPTIONS)
    assert read_tree(tmp_path) == {"table.tex": b"user"}
