from dataclasses import replace

import pytest
from support.runs import FakeSystem, make_corpus

from asr_atlas import evaluate_model
from asr_atlas.systems.catalogue import can_family_loop, list_entries


def test_only_the_ctc_families_are_declared_unable_to_loop():
    families = {entry.family for entry in list_entries() if not can_family_loop(entry.family)}
    assert families == {"wav2vec2", "MMS", "omniASR CTC", "OWSM-CTC"}


@pytest.mark.slow
def test_only_a_system_that_cannot_loop_stops_without_the_correction_for_loops(tmp_path):
    fields = {
        "ctc": {"can_loop": False},
        "unknown": {},
        "translated": {"can_loop": False, "metadata": {"output_language": "es"}},
    }
    plans = [replace(FakeSystem(0.05).build_plan(name), **fields[name]) for name in fields]
    corpus = make_corpus(tmp_path / "corpus", 400, ["es"])
    systems = evaluate_model(plans, corpus, out=tmp_path / "out", margin=8, progress=False)["systems"]
    clip_counts = {system["name"]: system["clips"] for system in systems}
    assert clip_counts["ctc"] == 100
    assert 100 < clip_counts["unknown"] == clip_counts["translated"] < 400
