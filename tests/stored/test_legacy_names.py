"""Runs whose clips are named as in format 1 resume without transcribing again."""

from dataclasses import replace

import pytest
from support.runs import FakeSystem, make_sentence, write_clip

from asr_atlas.api.evaluation import run_job
from asr_atlas.api.jobs import plan_job
from asr_atlas.api.legacy_names import restore_legacy_names
from asr_atlas.api.options import EvalOptions
from asr_atlas.corpora.sampling import sample_clips


@pytest.mark.parametrize("limit", [None, 3])
def test_absolute_ids_and_a_corpus_named_after_the_manifest(tmp_path, limit):
    lines = ["audio,start,end,text,dataset"]
    for index in range(8):
        path = tmp_path / str(index) / "talk.wav"
        path.parent.mkdir()
        write_clip(path, index, 16_000)
        lines.append(f"{path},0,1,{make_sentence(index)},news")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    output_directory, system = tmp_path / "out", FakeSystem()
    job = plan_job([system.build_plan()], [tmp_path / "list.csv"], EvalOptions(language="es", limit=limit))
    assert restore_legacy_names(job, output_directory) is job

    legacy_clips = [
        replace(clip, id=f"{clip.audio}@0.000", recording=str(clip.audio), corpus="list")
        for clip in job.selection.available
    ]
    sample = sample_clips(legacy_clips, limit or 8, 0)
    legacy_job = replace(job, selection=replace(job.selection, clips=sample, available=legacy_clips))
    stored_scores = run_job(legacy_job, output_directory)

    assert run_job(job, output_directory) == stored_scores
    assert system.load_count == 1
