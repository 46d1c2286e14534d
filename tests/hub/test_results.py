import json
from dataclasses import replace

import pytest
from support.published import build_system_plan, format_requests, write_manifest

from asr_atlas.api.evaluation import evaluate_model
from asr_atlas.app.result_sets import Filters
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.cli.main import main
from asr_atlas.hub.results import download_results, write_results
from asr_atlas.results.runs import score_runs
from asr_atlas.runs.stored_run import load_runs
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.translation.planning import add_translator
from asr_atlas.text.custom import load_normalizer
from asr_atlas.utils.hub import HubError

pytestmark = pytest.mark.slow

RESULTS = "org/asr-atlas-results"
# Every private string contains this word, with a suffix that names its field.
SECRET = "zarzamora"


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_manifest(
        tmp_path_factory.mktemp(f"{SECRET}directory"),
        clips=48,
        name=f"{SECRET}corpus.csv",
        age=lambda n: 31 + n % 2 * 40,
        id=lambda n: f"{SECRET}id{n}",
        text=lambda n: f"uno dos tres {SECRET}reference" + " cuatro" * (n % 3),
        speaker=lambda n: f"{SECRET}speaker{n * 7 % 24}",
        sex=lambda n: ["female", "male"][n % 2],
        **{f"{SECRET}column": lambda n: f"{SECRET}cell{n % 5 // 2}"},
    )


def evaluate(manifest, out, models=None, **options):
    models = models or [
        build_system_plan(extra_words=[f"{SECRET}prediction"]),
        build_system_plan("org/other", modulus=3),
    ]
    evaluate_model(models, str(manifest), out=out, language="es", progress=False, **options)
    return out


@pytest.fixture(scope="module")
def private_runs(manifest, tmp_path_factory):
    return evaluate(manifest, tmp_path_factory.mktemp("out"))


def publish(*arguments):
    return main(["publish", "results", "--org", "org", *map(str, arguments)])


def load_published_runs():
    (result_set,) = [path for path in download_results(RESULTS).iterdir() if path.is_dir()]
    return load_runs(result_set)


def get_scores(runs):
    scores = score_runs(runs)
    keys = ("name", "score", "word", "char", "sex", "speed", "signature")
    return scores["comparison"], [{key: system[key] for key in keys} for system in scores["systems"]]


def test_private_data_is_published_as_counts_that_give_the_same_scores(hub, private_runs):
    (private_runs / "org--counter" / "notes.txt").write_text(SECRET)
    assert publish(private_runs) == 0
    assert hub.repository(RESULTS).private
    assert SECRET not in format_requests(hub)
    copies = load_published_runs()
    assert not any(run.has_text for run in copies)
    columns = copies[0].load_counts().columns
    assert set(columns) <= {"id", "language", "corpus", "split", "speaker", "sex", "age_band", "text_origin"}
    assert set(columns["age_band"]) == {"18-59", "60+"}
    assert get_scores(copies) == get_scores(load_runs(private_runs))
    assert get_scores(copies)[1][0]["word"]["resampled"] == {"speaker": 24}


def test_private_training_corpora_are_unnamed_and_their_overlap_is_kept(hub, manifest, tmp_path):
    metadata = {"training_corpora": [f"{SECRET}corpus", f"{SECRET}other", "fleurs"]}
    fine_tuned = replace(build_system_plan("tuned"), revision="local", metadata=metadata)
    assert publish(evaluate(manifest, tmp_path / "out", [fine_tuned])) == 0
    assert SECRET not in format_requests(hub)
    record = load_published_runs()[0].record
    assert record["facts"]["training_corpora"] == ["fleurs", record["dataset"]["corpora"][0]["corpus"]]


def test_with_text_publishes_text_but_no_paths_or_names(hub, private_runs):
    assert publish(private_runs, "--with-text") == 0
    sent = format_requests(hub)
    assert all(f"{SECRET}{field}" in sent for field in ("reference", "prediction", "id", "cell"))
    assert f"{SECRET}speaker" not in sent
    assert f"{SECRET}directory" not in sent
    assert get_scores(load_published_runs()) == get_scores(load_runs(private_runs))


def test_repository_with_private_text_in_its_history_is_not_made_public(hub, private_runs, capsys):
    publish(private_runs, "--with-text")
    assert publish(private_runs) == 0
    assert not any(name.endswith("transcripts.jsonl") for name in hub.repository(RESULTS).files())
    assert publish(private_runs, "--public") == 2
    assert "history holds transcripts" in capsys.readouterr().err
    assert hub.repository(RESULTS).private


def test_average_over_an_extra_column_is_kept_without_its_values(hub, manifest, tmp_path):
    out = evaluate(manifest, tmp_path, average_by=[f"{SECRET}column"])
    assert publish(out) == 0
    assert SECRET not in format_requests(hub)
    expected, actual = (score_runs(runs)["systems"][0] for runs in (load_runs(out), load_published_runs()))
    assert actual["word"] == expected["word"] != expected["pooled"]["word"]


def test_equivalences_are_not_published(hub, manifest, tmp_path):
    (equivalences := tmp_path / f"{SECRET}.csv").write_text(f"{SECRET}reference,cuatro\n")
    out = evaluate(manifest, tmp_path / "out", equivalences=equivalences)
    assert publish(out) == 0
    assert SECRET not in format_requests(hub)
    assert get_scores(load_published_runs()) == get_scores(load_runs(out))


def test_custom_normalizer_is_only_named(hub, manifest, tmp_path):
    (script := tmp_path / SECRET / "rules.py").parent.mkdir()
    script.write_text(f"def tidy(text):\n    return text.replace('{SECRET}reference', 'cuatro')\n")
    out = evaluate(manifest, tmp_path / "out", normalizer=load_normalizer(f"{script}:tidy"))
    assert publish(out) == 0
    assert SECRET not in format_requests(hub)
    assert get_scores(load_published_runs()) == get_scores(load_runs(out))


def test_local_models_and_commands_lose_their_paths_but_stay_distinct(hub, manifest, tmp_path):
    models = [
        build_system_plan(
            f"/home/{SECRET}/a/final", revision="f" * 32, metadata={"training_corpora": [f"/data/{SECRET}"]}
        ),
        build_system_plan(f"{SECRET}/final", revision="e" * 32),
        build_system_plan(f"command:transcribe --key {SECRET}", revision=None),
        build_system_plan(settings={"endpoint": f"https://{SECRET}.example/v1"}),
        *(
            add_translator(build_system_plan(), line, "es", ModelOptions())
            for line in (f"command:echo --key {SECRET}, {SECRET}", f"command:echo {SECRET}")
        ),
    ]
    assert publish(evaluate(manifest, tmp_path, models)) == 0
    assert SECRET not in format_requests(hub)
    assert sorted(run.name[:6] for run in load_published_runs()) == [
        "comman",
        "final-",
        "final-",
        *["org/co"] * 3,
    ]


def test_fair_counts_are_published_with_those_of_a_papers_normalizer(hub, manifest, tmp_path):
    out = evaluate(manifest, tmp_path, normalizer="iberian")
    assert publish(out) == 0
    expected, actual = (
        score_runs(runs)["systems"][0]["fair"] for runs in (load_runs(out), load_published_runs())
    )
    assert actual["word"] == expected["word"]


def test_systems_published_at_different_times_are_paired(hub, private_runs):
    assert publish(private_runs / "org--counter") == publish(private_runs / "org--other") == 0
    assert get_scores(load_published_runs()) == get_scores(load_runs(private_runs))


def test_counts_alone_are_paired_with_a_run_that_has_its_text(hub, private_runs):
    assert publish(private_runs / "org--counter") == publish(private_runs / "org--other", "--with-text") == 0
    expected = get_scores(load_runs(private_runs))
    assert expected[0]["pairs"][0]["clips"] == 48
    assert get_scores(load_published_runs()) == expected
    counts_only = next(run for run in load_published_runs() if not run.has_text)
    assert get_scores([counts_only, *load_runs(private_runs / "org--other")]) == expected

    (result_set,) = ResultsStore(f"hf://datasets/{RESULTS}").get_benchmark(f"{SECRET}corpus").result_sets
    assert result_set.label == "Measured: 2 systems, 48 clips"
    assert list(result_set.rank(Filters()).ranking.pairs) == expected[0]["pairs"]


def test_other_clips_get_another_directory_and_other_pseudonyms(manifest, private_runs, tmp_path):
    runs = [load_runs(private_runs)[0], load_runs(evaluate(manifest, tmp_path / "few", limit=10))[0]]
    paths = write_results(runs, tmp_path / "results")
    assert paths[0].parent != paths[1].parent
    first, second = (load_runs(tmp_path / "results" / path)[0].load_counts().columns for path in paths)
    assert not {*first["id"], *first["corpus"]} & {*second["id"], *second["corpus"]}


@pytest.mark.parametrize(("options", "has_text"), [([], True), (["--counts-only"], False)])
def test_open_data_keeps_its_transcripts(hub, tmp_path, repository, options, has_text):
    evaluate_model(build_system_plan(), "demo", out=tmp_path, language="eu", progress=False)
    assert publish(tmp_path, *options) == 0
    assert load_published_runs()[0].has_text == has_text
    assert str(repository) not in format_requests(hub)


def test_unfinished_run_is_rejected_before_anything_is_created(hub, manifest, tmp_path, capsys):
    record = evaluate(manifest, tmp_path) / "org--other" / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"ended": False}))
    assert publish(tmp_path) == 2
    assert "org--other is unfinished" in capsys.readouterr().err
    assert not hub.repositories


def test_dry_run_writes_the_same_files_and_sends_no_request(hub, private_runs, tmp_path):
    assert publish(private_runs, "--dry-run", tmp_path) == 0
    assert not hub.requests
    publish(private_runs)
    uploaded = dict(hub.repository(RESULTS).files())
    del uploaded[".gitattributes"]
    assert hub.add("org/copy", tmp_path / "datasets" / RESULTS).files() == uploaded


def test_missing_results_are_named(hub):
    with pytest.raises(HubError, match="Cannot read the results in org/none: the Hub answered 404"):
        download_results("org/none")


def test_names_of_typed_extra_columns_are_not_published(hub, manifest, tmp_path):
    rows = [{"audio": manifest.with_name(f"{SECRET}id0.wav"), "text": "uno", f"{SECRET}column": 1.5}]
    evaluate_model(build_system_plan(), rows, out=tmp_path, language="es", progress=False)
    assert load_runs(tmp_path)[0].record["dataset"]["column_types"] == {f"{SECRET}column": "float"}
    assert publish(tmp_path) == 0
    assert SECRET not in format_requests(hub)
