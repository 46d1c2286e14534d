"""Conclusions come from comparable data only, in `eval`, `compare`, `report` and the leaderboard alike."""

import json
import logging
import shutil
import sys

import pytest
from support.runs import FakeSystem, make_corpus, make_sentence, write_clip

from asr_atlas import InputError, RunError, evaluate_model
from asr_atlas.app.result_sets import Filters
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.cli.main import main
from asr_atlas.text import han

pytestmark = pytest.mark.slow

CLIP_COUNT = 60


class FailingSystem(FakeSystem):
    def __init__(self, error_rate, failing_clips):
        super().__init__(error_rate)
        self.failing_clips = failing_clips

    def predict(self, number):
        if number in self.failing_clips:
            raise RuntimeError("429")
        return super().predict(number)


@pytest.fixture
def manifest(tmp_path):
    return make_corpus(tmp_path / "corpus", CLIP_COUNT, languages=("es",))


@pytest.fixture
def run_eval(manifest, tmp_path):
    def run(name, system=None, *, directory="out", **options):
        plan = (system or FakeSystem(0.1)).build_plan(name)
        return evaluate_model(plan, manifest, out=tmp_path / directory, progress=False, **options)

    return run


@pytest.fixture
def run_json(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main([*map(str, arguments), "--json"]) == status
        return json.loads(capsys.readouterr().out)

    return run


def edit_manifest(manifest, edit):
    rows = [json.loads(line) for line in manifest.read_text().splitlines()]
    manifest.write_text("".join(f"{json.dumps(row)}\n" for row in edit(rows)))


def append_word(rows):
    return [{**row, "text": f"{row['text']} extra"} for row in rows]


def replace_audio(manifest, count):
    for number in range(count):
        write_clip(manifest.with_name(f"{number}.wav"), number + 500)


def get_ranks(results):
    return {rank["name"]: rank["rank"] for rank in results["comparison"]["systems"]}


def publish_counts(hub_directory, *directories):
    """Publish the runs in `directories` with --dry-run, and return the directories of the published runs."""
    arguments = [*map(str, directories), "--org", "lab", "--dry-run", str(hub_directory)]
    assert main(["publish", "results", *arguments]) == 0
    return [path.parent for path in hub_directory.rglob("run.json")]


def rank_on_leaderboard(directory):
    return ResultsStore(str(directory)).get_measured(".").rank(Filters()).ranking


def test_eval_rescores_earlier_systems_on_edited_references(run_eval, manifest, tmp_path, run_json):
    before = run_eval("first")["systems"][0]["wer"]
    edit_manifest(manifest, append_word)
    results = run_eval("second")
    first, second = results["systems"]
    assert first["wer"] == second["wer"] > before
    assert results["comparison"]["pairs"][0]["different"] is False
    assert first["dataset"]["fingerprint"] == second["dataset"]["fingerprint"]
    assert run_json("score", tmp_path / "out" / "first")["wer"] == first["wer"]


def test_runs_from_two_directories_are_scored_on_the_newer_references(run_eval, manifest, tmp_path, run_json):
    run_eval("first", directory="old")
    edit_manifest(manifest, append_word)
    expected = run_eval("second", directory="new")["systems"][0]["wer"]
    result = run_json("compare", tmp_path / "old", tmp_path / "new")
    assert [(system["wer"], system["rescored"]) for system in result["systems"]] == [
        (expected, CLIP_COUNT),
        (expected, 0),
    ]
    assert "first (rescored)" in result["verdict"]
    shutil.copytree(tmp_path / "old" / "first", tmp_path / "new" / "first")
    assert [row.rate for row in rank_on_leaderboard(tmp_path / "new").systems] == [expected, expected]


@pytest.mark.parametrize("changed_count", [1, 40, CLIP_COUNT])
def test_changed_audio_makes_earlier_systems_stale(run_eval, manifest, tmp_path, run_json, changed_count):
    run_eval("first")
    replace_audio(manifest, changed_count)
    results = run_eval("second")
    for result in (results, run_json("compare", tmp_path / "out")):
        stale = result["comparison"]["systems"][1]
        assert (stale["name"], stale["rank"], stale["stale_clips"]) == ("first", None, changed_count)
        assert result["comparison"]["pairs"][0]["different"] is None
    assert "first (stale)" in results.ranking.conclusion
    assert "first (stale)" in (tmp_path / "out" / "report.html").read_text()
    assert "first (stale)" in rank_on_leaderboard(tmp_path / "out").conclusion

    system = FakeSystem(0.1)
    assert get_ranks(run_eval("first", system)) == {"first": 1, "second": 1}
    assert len(system.transcribed_numbers) == changed_count


def test_runs_on_other_audio_are_not_compared_as_runs_or_as_files(run_eval, manifest, tmp_path, run_json):
    run_eval("first", directory="old")
    replace_audio(manifest, 30)
    run_eval("second", directory="new")
    directories = tmp_path / "old", tmp_path / "new"
    for options in ([], ["--references", manifest]):
        comparison = run_json("compare", *directories, *options)["comparison"]
        assert comparison["systems"][1]["excluded"] == "stale"
        assert comparison["pairs"][0]["different"] is None


@pytest.mark.parametrize("limit", [None, 30])
def test_counts_published_from_other_references_are_stale(run_eval, manifest, tmp_path, run_json, limit):
    run_eval("first", directory="old", limit=limit)
    edit_manifest(manifest, append_word)
    run_eval("second", directory="new", limit=limit)
    published = publish_counts(tmp_path / "hub", tmp_path / "old", tmp_path / "new")
    comparison = run_json("compare", *published)["comparison"]
    assert [rank["excluded"] for rank in comparison["systems"]] == [None, "stale"]


def test_counts_published_for_part_of_a_benchmark_are_not_tested_against_the_whole(tmp_path, run_json):
    for language in ("es", "eu"):
        make_corpus(tmp_path / language, 30, languages=(language,))
    parts = [
        f'{{ corpus = "{tag}", language = "{tag}", source = "{tag}/manifest.jsonl" }}' for tag in ("es", "eu")
    ]
    (tmp_path / "suite.toml").write_text(f"parts = [{', '.join(parts)}]")
    evaluate_model(
        FakeSystem().build_plan("whole"), tmp_path / "suite.toml", out=tmp_path / "old", progress=False
    )
    edit_manifest(tmp_path / "es" / "manifest.jsonl", append_word)
    evaluate_model(
        FakeSystem().build_plan("part"),
        tmp_path / "suite.toml",
        language="es",
        out=tmp_path / "new",
        progress=False,
    )
    results = run_json("compare", *publish_counts(tmp_path / "hub", tmp_path / "old", tmp_path / "new"))
    assert get_ranks(results) == {"whole": 1, "part": None}
    assert results["comparison"]["pairs"][0]["different"] is None


def test_a_missing_scoring_library_is_reported_before_the_model_loads(manifest, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "opencc", None)
    han._load_converter.cache_clear()
    edit_manifest(manifest, lambda rows: [row | {"language": "zh-CN", "text": "鱻龘"} for row in rows])
    system = FakeSystem()
    with pytest.raises(InputError, match="'chinese' extra"):
        evaluate_model(system.build_plan(), manifest, out=tmp_path / "out", progress=False)
    assert system.load_count == 0


def test_earlier_runs_drop_removed_clips_and_count_added_clips_as_pending(run_eval, manifest, tmp_path):
    original = manifest.read_text()
    edit_manifest(manifest, lambda rows: rows[:40])
    run_eval("first")
    edit_manifest(manifest, lambda rows: rows[:30])
    systems = run_eval("second")["systems"]
    assert [(system["clips"], system["complete"]) for system in systems] == [(30, True)] * 2
    manifest.write_text(original)
    results = run_eval("second")
    assert {system["name"]: system["pending"] for system in results["systems"]} == {"first": 30, "second": 0}
    assert results["comparison"]["pairs"][0]["different"] is None
    system = FakeSystem(0.1)
    run_eval("first", system)
    assert system.transcribed_numbers == list(range(40, CLIP_COUNT))


def test_a_directory_keeps_the_protocol_of_its_last_eval(run_eval, tmp_path, run_json):
    run_eval("first", normalizer="none")
    signature = run_eval("second")["comparison"]["signature"]
    assert run_json("score", tmp_path / "out")["comparison"]["signature"] == signature
    assert run_json("score", tmp_path / "out" / "first")["signature"] == signature


def test_failed_clips_do_not_make_the_better_system_lose(run_eval, tmp_path, run_json):
    run_eval("flaky", FailingSystem(0.02, range(20)))
    results = run_eval("worse", FakeSystem(0.2))
    (pair,) = results["comparison"]["pairs"]
    assert (pair["first"], pair["clips"], pair["missing_clips"], pair["different"]) == ("worse", 40, 20, None)
    assert pair["difference"] > 0
    assert get_ranks(results) == {"worse": None, "flaky": None}
    for conclusion in (
        results.ranking.conclusion,
        run_json("compare", tmp_path / "out")["verdict"],
        rank_on_leaderboard(tmp_path / "out").conclusion,
    ):
        assert "on the 40 clips that both completed, flaky (incomplete) is" in conclusion
        assert "better, but the other 20 could reverse that" in conclusion
        assert "is statistically significant" not in conclusion
        assert "lowest" not in conclusion


def test_failed_clips_are_recognized_in_counts_without_transcripts(run_eval, tmp_path, run_json):
    run_eval("flaky", FailingSystem(0.02, range(20)))
    expected = run_eval("worse", FakeSystem(0.2))["comparison"]["pairs"]
    published = publish_counts(tmp_path / "hub", tmp_path / "out")
    assert run_json("compare", *published)["comparison"]["pairs"] == expected


def test_a_lead_that_failed_clips_cannot_reverse_is_claimed_with_its_clip_count(run_eval):
    run_eval("good", FailingSystem(0.02, {7}))
    results = run_eval("poor", FakeSystem(0.5))
    assert get_ranks(results) == {"good": 1, "poor": 2}
    assert (
        "over poor on the 59 clips that both completed is statistically significant"
        in results.ranking.conclusion
    )


def test_a_run_in_which_every_clip_fails_raises_with_the_cause(run_eval, manifest):
    for path in manifest.parent.glob("*.wav"):
        path.write_bytes(b"not audio")
    with pytest.raises(RunError, match=r"all 60 clips failed, 60 of them with: .*not readable as audio"):
        run_eval("first")


@pytest.mark.parametrize("extra_bytes", [0, 17])
def test_a_truncated_transcript_file_is_incomplete(run_eval, tmp_path, run_json, capsys, extra_bytes):
    run_eval("first")
    path = tmp_path / "out" / "first" / "transcripts.jsonl"
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[:25]) + lines[25][:extra_bytes])
    result = run_json("score", tmp_path / "out", status=1)
    assert (result["complete"], result["clips"], result["pending"]) == (False, 25, 35)
    assert main(["score", str(tmp_path / "out")]) == 1
    assert "25 of 60 clips" in capsys.readouterr().out
    if not extra_bytes:
        assert run_json("score", path, status=1)["complete"] is False
    arguments = [str(tmp_path / "out"), "--org", "lab", "--dry-run", str(tmp_path / "hub")]
    assert main(["publish", "results", *arguments]) == 2
    assert run_eval("first")["systems"][0]["complete"]


def test_paired_test_of_two_equally_truncated_runs_is_undecided(run_eval, tmp_path, run_json):
    run_eval("good", FakeSystem(0.02))
    run_eval("poor", FakeSystem(0.5))
    for path in (tmp_path / "out").glob("*/transcripts.jsonl"):
        path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:25]))
    (pair,) = run_json("compare", tmp_path / "out")["comparison"]["pairs"]
    assert (pair["different"], pair["note"]) == (None, "both runs are unfinished")


def test_a_sample_is_tested_on_its_own_clips(run_eval):
    run_eval("poor", FakeSystem(0.5))
    results = run_eval("good", FakeSystem(0.02), limit=20)
    (pair,) = results["comparison"]["pairs"]
    assert (pair["clips"], pair["missing_clips"], pair["different"]) == (20, 0, True)


def test_reuse_is_reported_as_a_warning(run_eval, caplog):
    with caplog.at_level(logging.WARNING):
        run_eval("first")
        assert "reusing" not in caplog.text
        run_eval("first")
    assert "first: reusing the stored transcripts of 60 of 60 clips" in caplog.text


@pytest.mark.parametrize("labels", [{}, {"text_origin": "machine"}])
def test_a_system_is_not_ranked_against_its_own_drafts(run_eval, manifest, tmp_path, labels):
    edit_manifest(manifest, lambda rows: [row | labels for row in rows])
    run_eval("author", FakeSystem(0.0), machine_references=True)
    results = run_eval("other", FakeSystem(0.3), machine_references=True)
    assert results["comparison"]["systems"][1]["excluded"] == "own drafts"
    assert results["comparison"]["pairs"][0]["different"] is None
    assert [system["macro"]["machine_references"] for system in results["systems"]] == [CLIP_COUNT] * 2
    for text in (
        (tmp_path / "out" / "report.html").read_text(),
        rank_on_leaderboard(tmp_path / "out").conclusion,
    ):
        assert "cannot be ranked against author (own drafts)" in text
        assert "The references of 60 clips are machine-made" in text


def test_drafts_are_excluded_from_the_tests_of_the_model_that_wrote_them(run_eval, manifest):
    drafts = {"text_origin": "machine", "drafted_by": "lab/Author"}
    edit_manifest(manifest, lambda rows: [row | drafts for row in rows[:2]] + rows[2:])
    run_eval("author", FakeSystem(0.2), machine_references=True)
    results = run_eval("other", FakeSystem(0.7), machine_references=True)
    (pair,) = results["comparison"]["pairs"]
    assert (pair["first"], pair["clips"], pair["different"]) == ("author", 58, True)


@pytest.mark.parametrize("name", ["scores.json", "report.html"])
def test_eval_keeps_a_file_that_the_user_wrote_or_edited(run_eval, tmp_path, name):
    path = tmp_path / "out" / name
    path.parent.mkdir()
    path.write_text("mine")
    system = FakeSystem()
    with pytest.raises(InputError, match="not written by asr-atlas"):
        run_eval("first", system)
    assert (path.read_text(), system.load_count) == ("mine", 0)
    run_eval("first", overwrite=True)
    edited = f"{path.read_text()}\n "
    path.write_text(edited)
    with pytest.raises(InputError, match="edited since"):
        run_eval("second")
    assert path.read_text() == edited


def test_conclusion_names_an_unbalanced_average(manifest, tmp_path):
    def relabel(rows):
        return [*rows[:-1], rows[-1] | {"language": "es-ES", "text": "nada que ver con ello hoy"}]

    edit_manifest(manifest, relabel)
    results = evaluate_model(FakeSystem().build_plan(), manifest, out=tmp_path / "out", progress=False)
    errors = len(make_sentence(CLIP_COUNT - 1).split())
    pooled = errors / results["systems"][0]["word"]["reference_length"]
    expected = (
        f"on 60 clips in es (59) and es-ES (1), as the mean over languages ({100 * pooled:.2f}% pooled)"
    )
    assert expected in results.ranking.conclusion
