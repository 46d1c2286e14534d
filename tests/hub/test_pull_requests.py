from dataclasses import replace

import pytest
import yaml
from huggingface_hub import ModelCard, parse_eval_result_entries
from support.published import build_system_plan, format_requests, write_manifest

from asr_atlas.api.datasets import load_clips
from asr_atlas.benchmarks import find_benchmark, list_benchmarks
from asr_atlas.cli.main import main
from asr_atlas.hub.tasks import format_eval_file
from asr_atlas.results.runs import score_runs
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.record import Selection
from asr_atlas.runs.runner import run_system

pytestmark = pytest.mark.slow

MODEL = "lab/counter"
CLIPS = 6
RESULTS_FILE = ".eval_results/org--iberian-asr.yaml"
BODY = "\r\n# Counter\r\n\r\nA model.\r\n\r\n---\r\n\r\nMore.\r\n"
# The first result lacks a required field, as many cards' do.
CARD = (
    "---\nlicense: mit\nmodel-index:\n- name: counter\n  results:\n"
    "  - task: {type: automatic-speech-recognition}\n    dataset: {name: Other}\n"
    "    metrics: [{type: wer, value: 5.4}]\n---\n"
).replace("\n", "\r\n") + BODY


@pytest.fixture(scope="module")
def run_benchmark(tmp_path_factory):
    manifest = write_manifest(
        tmp_path_factory.mktemp("clips"), CLIPS, text=lambda n: "uno dos tres alcachofa"
    )
    clips = load_clips(manifest, language="es")

    def run(
        name,
        plan=None,
        *,
        parts=slice(None),
        copy=slice(None),
        sample=slice(None),
        normalizer=None,
        **options,
    ):
        benchmark = find_benchmark(name)
        available = [
            replace(clip, corpus=part.corpus, language=part.language, domain=part.domain)
            for part in benchmark.parts[parts]
            for clip in clips[copy]
        ]
        selection = Selection(clips=available[sample], available=available, sources=[name], benchmark=name)
        protocol = replace(benchmark.protocol, normalizer=normalizer or benchmark.normalizer)
        directory = tmp_path_factory.mktemp("run")
        return run_system(
            plan or build_system_plan(MODEL),
            selection,
            directory,
            protocol,
            RunOptions(progress=False, **options),
        )

    return run


@pytest.fixture(autouse=True)
def _small_benchmarks(monkeypatch):
    """The papers' corpora have thousands of clips."""
    small = [
        benchmark.model_copy(
            update={"parts": [part.model_copy(update={"clips": CLIPS}) for part in benchmark.parts]}
        )
        for benchmark in list_benchmarks()
    ]
    monkeypatch.setattr("asr_atlas.benchmarks.loader.list_benchmarks", lambda: small)


def publish(*arguments):
    return main(["publish", "results", "--org", "org", "--pull-requests", *map(str, arguments)])


def read_proposed_entries(model, file=RESULTS_FILE):
    entries = parse_eval_result_entries(yaml.safe_load(model.files("refs/pr/1")[file]))
    return {entry.task_id: entry for entry in entries}


def test_both_formats_go_in_one_pull_request(hub, run_benchmark, capsys):
    model, run = hub.add(MODEL, {"config.json": "{}"}), run_benchmark("iberian")
    assert publish(run.directory, "--public") == 0
    assert capsys.readouterr().out.splitlines()[-1] == f"{hub.url}/{MODEL}/discussions/1"
    assert list(model.files()) == ["config.json"]

    scores, entries = score_runs([run])["systems"][0], read_proposed_entries(model)
    tasks = yaml.safe_load(format_eval_file(find_benchmark("iberian"), ()))["tasks"]
    assert list(entries) == [task["id"] for task in tasks]
    assert entries["mean_wer"].value == round(100 * scores["score"], 2)
    assert scores["signature"] in entries["mean_wer"].notes
    assert entries["eu_wer"].source_url == f"{hub.url}/datasets/org/asr-atlas-results"
    card = ModelCard(model.files("refs/pr/1")["README.md"].decode())
    assert [result.metric_value for result in card.data.eval_results] == [
        entry.value for entry in entries.values()
    ]


def test_the_rest_of_the_card_is_kept(hub, run_benchmark):
    model = hub.add(MODEL, {"README.md": CARD})
    assert publish(run_benchmark("iberian").directory) == 0
    card = model.files("refs/pr/1")["README.md"].decode()
    assert card.endswith(f"---\r\n{BODY}")
    before, after = (yaml.safe_load(text.split("---")[1]) for text in (CARD, card))
    del after["model-index"][0]["results"][1:]
    assert after == before
    assert read_proposed_entries(model)["eu_wer"].source_url is None


def test_a_repeat_updates_the_open_pull_request(hub, run_benchmark):
    model, partial = hub.add(MODEL, {}), run_benchmark("iberian", parts=slice(2))
    hub.fail("lose-reply", f"models/{MODEL}/commit/")
    assert publish(partial.directory) == 2
    assert publish(partial.directory) == 0
    assert list(read_proposed_entries(model)) == ["ca_wer", "eu_wer"]
    assert publish(run_benchmark("iberian").directory) == 0
    assert len(read_proposed_entries(model)) == 8
    assert " of 7" not in read_proposed_entries(model)["eu_wer"].notes
    assert len(model.pull_requests) == 1


def test_closed_corpora_give_error_rates_and_no_text(hub, run_benchmark):
    model = hub.add(MODEL, {})
    assert publish(run_benchmark("camoes").directory) == 0
    assert " ".join(read_proposed_entries(model, ".eval_results/org--camoes.yaml")) == (
        "mean_wer RS_wer BN_wer TL_wer CS_wer SI_wer AAP_wer BP_wer"
    )
    assert "alcachofa" not in format_requests(hub)
    assert publish(run_benchmark("iberian").directory) == 0
    assert "alcachofa" in format_requests(hub)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"plan": build_system_plan(MODEL, revision="f" * 32)}, "not a model on the Hub"),
        ({"sample": slice(None, None, 2)}, "on a sample"),
        ({"plan": build_system_plan(MODEL, metadata={"output_language": "en"})}, "references' language"),
        ({"copy": slice(3)}, "covers none of the benchmark"),
        ({"normalizer": "none"}, "not scored by the benchmark's protocol"),
        ({"condition": "telephone", "parts": slice(1)}, "altered"),
    ],
)
def test_run_with_a_caveat_is_not_proposed(hub, run_benchmark, capsys, options, reason):
    assert publish(run_benchmark("iberian", **options).directory) == 2
    assert reason in capsys.readouterr().err
    assert not hub.repositories


def test_a_dry_run_writes_the_entries(hub, run_benchmark, tmp_path):
    assert publish(run_benchmark("iberian").directory, "--dry-run", tmp_path) == 0
    assert not hub.requests
    assert len(yaml.safe_load((tmp_path / "pull-requests" / MODEL / RESULTS_FILE).read_text())) == 8


@pytest.mark.parametrize("benchmark", list_benchmarks(), ids=lambda benchmark: benchmark.name)
def test_every_benchmark_has_distinct_tasks(benchmark):
    ids = [task["id"] for task in yaml.safe_load(format_eval_file(benchmark, ()))["tasks"]]
    assert ids[0] == ("mean_cer" if "taigi" in benchmark.name else "mean_wer")
    assert len(set(ids)) == len(ids)
