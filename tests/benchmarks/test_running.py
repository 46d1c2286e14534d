"""Benchmarks by name, through `evaluate_model`, on small corpora in their real layouts."""

import json
import runpy
import sys
from dataclasses import replace

import pytest
from support import corpus_layouts as layouts
from support.corpus_layouts import encode_tone, write_files
from support.runs import FakeSystem, make_sentence

from asr_atlas.api.datasets import run_build
from asr_atlas.api.evaluation import evaluate_model
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.benchmarks import find_benchmark, find_run_benchmark
from asr_atlas.systems.base import LanguageChoice
from asr_atlas.utils.errors import InputError

pytestmark = pytest.mark.slow


@pytest.fixture
def evaluate(tmp_path_factory, monkeypatch):
    # Drawing the report is most of a small run's time, and has tests of its own.
    monkeypatch.setattr("asr_atlas.reports.html.write_report", lambda runs, scores, path, *_: path.touch())

    def run(dataset, plans=None, **options):
        out = tmp_path_factory.mktemp("out")
        scores = evaluate_model(
            plans or FakeSystem(0.2).build_plan(), dataset, out=out, progress=False, **options
        )
        return scores if plans else scores["systems"][0]

    return run


@pytest.fixture
def german_archive(host, tmp_path):
    """Serves the open parts of Iberian, and gives the path of a German archive."""
    files, archive = layouts.build_iberian()
    host.serve(files)
    return write_files(tmp_path, {"de.tar.gz": archive}) / "de.tar.gz"


def write_manifest(directory, numbers, name="metadata.jsonl", **cells):
    rows = [{"audio": f"{n}.wav", "sentence": make_sentence(n)} | cells for n in numbers]
    write_files(directory, {f"{n}.wav": encode_tone(n) for n in numbers})
    with (directory / name).open("a") as file:
        file.writelines(f"{json.dumps(row)}\n" for row in rows)
    return directory / name


def test_iberian_is_the_mean_of_seven_languages_under_its_own_normalizer(evaluate, german_archive, caplog):
    system = evaluate("iberian", copy=german_archive)
    rates = [language["word"]["rate"] for language in system["languages"].values()]
    assert (len(rates), system["macro"]["coverage"], system["dataset"]["benchmark"]) == (
        7,
        "7 of 7",
        "iberian",
    )
    assert system["score"] == pytest.approx(sum(rates) / 7)
    assert system["signature"].startswith("normalizer:iberian")
    assert system["fair"]["signature"].startswith("normalizer:fair")
    assert "slr76 (eu) has 12 clips here and 7,136 in the paper" in caplog.text


def test_iberian_without_german_is_labelled_6_of_7(evaluate, german_archive, caplog):
    system = evaluate("iberian")
    assert (system["score"], system["macro"]["coverage"], system["macro"]["missing"]) == (
        None,
        "6 of 7",
        ["de"],
    )
    assert "Mozilla Data Collective" in caplog.text
    with pytest.raises(InputError, match="copy='common-voice=PATH'"):
        evaluate("iberian", language="de")


def test_only_the_chosen_languages_or_corpora_are_downloaded(host, german_archive):
    def load_languages(**options):
        return sorted({clip.language for clip in select(["iberian"], DataOptions(**options))[0].clips})

    assert load_languages(language=["eu", "pt"]) == ["eu", "pt-BR"]
    assert len(host.requests) == 3
    assert load_languages(corpus="MediaSpeech") == ["es", "tr"]
    assert load_languages(corpus="audiobooks") == ["pt-BR"]
    for options, message in [
        ({"language": "ro"}, "iberian has no 'ro'"),
        ({"language": "pt-PT"}, "iberian has no 'pt-PT'"),
        ({"corpus": "fleurs"}, "Choose `corpus` from 'slr69'"),
        ({"split": "train"}, "only its test set"),
        ({"copy": "slr99=."}, "`copy` names 'slr99'"),
        ({"copy": "nowhere"}, "nowhere does not exist"),
    ]:
        with pytest.raises(InputError, match=message):
            load_languages(**options)
    assert len(host.requests) == 5


def test_a_published_benchmark_is_scored_by_its_protocol_and_restored(
    evaluate, german_archive, hub, host, tmp_path
):
    direct = evaluate("iberian", copy=german_archive)
    contents = run_build(["iberian"], tmp_path / "built", DataOptions(copy=german_archive), shareable=True)
    assert "slr76 (eu) has 0.00 hours here and 13.86 in the paper." in contents.benchmark_differences
    hub.add("org/iberian-asr", tmp_path / "built", "dataset")

    published = evaluate("org/iberian-asr", streaming=True)
    assert (published["macro"]["coverage"], published["dataset"]["benchmark"]) == ("6 of 7", "iberian")
    assert published["languages"]["eu"] == direct["languages"]["eu"]
    assert evaluate("org/iberian-asr", config="eu")["macro"]["coverage"] == "1 of 7"
    run_build(
        ["org/iberian-asr"], tmp_path / "restored", DataOptions(copy=german_archive), require_audio=True
    )
    for restored in (evaluate("org/iberian-asr", copy=german_archive), evaluate(tmp_path / "restored")):
        assert (restored["score"], restored["signature"]) == (direct["score"], direct["signature"])


def test_card_of_a_partial_benchmark_lists_the_missing_parts(german_archive, tmp_path):
    run_build(["iberian"], tmp_path / "out", DataOptions(language="eu"))
    card = (tmp_path / "out" / "README.md").read_text()
    assert card.count("is part of the benchmark but not of this dataset") == 6


def test_sample_or_mixture_is_not_the_benchmark(german_archive, tmp_path):
    assert run_build(["iberian"], tmp_path / "sample", DataOptions(limit=5)).benchmark is None
    selection, protocol = select(["iberian", "demo"], DataOptions())
    assert (selection.benchmark, protocol.normalizer) == (None, "fair")


@pytest.mark.parametrize(
    ("name", "source"),
    [("camoes", "INESC-ID"), ("ro-n3ws", "alternatives column"), ("taigi", "Executive Yuan")],
)
def test_closed_benchmark_error_names_its_origin(host, hub, name, source):
    with pytest.raises(InputError, match=f"(?=.*{source})(?=.*`copy=)"):
        select([name], DataOptions())
    assert host.requests == hub.requests == []


def test_camoes_loads_from_a_directory_of_copies(evaluate, tmp_path):
    for number, corpus in enumerate(find_benchmark("camoes").corpora):
        name = {"camoes-common-voice": "CommonVoice", "camoes-aap": "AAP"}.get(corpus.name, corpus.title)
        cells = {"age": "70"} if corpus.name == "speechdat" else {}
        write_manifest(
            tmp_path / (corpus.name if "(" in name else name), range(20 * number, 21 * number + 2), **cells
        )
    system = evaluate("camoes", copy=tmp_path)
    domains = {name: group["word"]["rate"] for name, group in system["levels"]["domain"].items()}
    assert system["score"] == pytest.approx(
        sum(domains[name] for name in ("RS", "BN", "T/L", "CS", "SI")) / 5
    )
    assert (system["macro"]["coverage"], system["macro"]["apart"]) == (
        "14 of 14",
        ["camoes-aap", "camoes-bp"],
    )
    bands = {band: group["clips"] for band, group in system["slices"]["age_band"].items()}
    assert bands == {"0-12": 6, "18-59": 2 + 5, "60+": 7 + 8, "unknown": 152 - 28}


def test_shared_manifest_requires_a_corpus_column(evaluate, tmp_path):
    write_manifest(tmp_path, [0, 1], corpus="ProTV")
    both = write_manifest(
        tmp_path, [2], corpus="Observator", sentence="altceva", alternatives=[make_sentence(2)]
    )
    system = evaluate("ro-n3ws", [FakeSystem().build_plan()], copy=both)["systems"][0]
    assert {
        name: (group["clips"], group["word"]["rate"]) for name, group in system["levels"]["corpus"].items()
    } == {
        "antena1": (1, 0),
        "protv": (2, 0),
    }
    assert system["macro"]["coverage"] == "2 of 6"
    assert len(select(["ro-n3ws"], DataOptions(copy=both, language="ro", corpus="news"))[0].clips) == 3
    with pytest.raises(InputError, match=r"Films \(ro\) is missing"):
        select(["ro-n3ws"], DataOptions(copy=both, corpus=["protv", "films"]))
    with pytest.raises(InputError, match="protv, antena1"):
        evaluate("ro-n3ws", copy=write_manifest(tmp_path / "unlabelled", [0]))
    with pytest.raises(InputError, match="does not say which corpus"):
        evaluate("ro-n3ws", copy=tmp_path / "unlabelled")
    with pytest.raises(InputError, match="is its train split"):
        evaluate("ro-n3ws", copy={"protv": write_manifest(tmp_path / "other", [0], "train.jsonl")})


def test_a_closed_benchmark_is_shared_as_its_card_alone_and_still_runs_on_a_copy(evaluate, tmp_path):
    copy = write_manifest(tmp_path / "mine", [0], sentence="這句不可外流")
    contents = run_build(["taigi"], tmp_path / "public", DataOptions(copy=copy), shareable=True)
    assert contents.files == ["README.md", "atlas.json"]
    assert not any("外流" in path.read_text() for path in (tmp_path / "public").rglob("*") if path.is_file())
    assert evaluate(tmp_path / "public", copy=copy)["dataset"]["benchmark"] == "taigi"


class UnsupportedLanguageSystem(FakeSystem):
    def resolve_language(self, language):
        return LanguageChoice(None, supported=False)


def get_ranks(scores):
    ranks = {system["name"]: system["rank"] for system in scores["comparison"]["systems"]}
    return {system["name"]: (ranks[system["name"]], system["not_comparable"]) for system in scores["systems"]}


def test_a_taigi_system_is_ranked_only_if_it_writes_the_references_language(evaluate, tmp_path):
    def build_plan(name, rate, language):
        return replace(FakeSystem(rate).build_plan(name), metadata={"output_language": language})

    plans = [
        FakeSystem().build_plan("hokkien"),
        build_plan("mandarin", 0.3, "zh-Hans"),
        build_plan("romanized", 0, "nan-Latn"),
    ]
    plans.append(UnsupportedLanguageSystem(0.31).build_plan("stranger"))
    unranked = (None, ["nan-TW"])
    scores = evaluate("taigi", plans, copy=write_manifest(tmp_path / "breeze", range(6)))
    assert get_ranks(scores) == {
        "mandarin": (1, []),
        "stranger": (1, []),
        "hokkien": unranked,
        "romanized": unranked,
    }
    assert [system["name"] for system in scores["systems"][2:]] == ["hokkien", "romanized"]
    tested = [pair for pair in scores["comparison"]["pairs"] if pair["different"] is not None]
    assert [{pair["first"], pair["second"]} for pair in tested] == [{"mandarin", "stranger"}]
    assert scores["systems"][0]["signature"].endswith("unit:char|average:per-clip")

    copy = write_files(tmp_path / "cv", layouts.build_common_voice("nan-tw", range(3)))
    scores = evaluate("open-taigi", plans, copy=copy)
    assert get_ranks(scores) == {
        "hokkien": (1, []),
        "mandarin": unranked,
        "romanized": unranked,
        "stranger": unranked,
    }
    assert get_ranks(evaluate("open-taigi", plans[1:2], copy=copy)) == {"mandarin": unranked}


def test_an_open_suite_takes_whichever_languages_the_copy_has(evaluate, tmp_path):
    write_files(
        tmp_path, layouts.build_common_voice("eu", range(3)) | layouts.build_common_voice("pt", range(3, 6))
    )
    archive = write_files(
        tmp_path, {f"{layouts.RELEASE}-ro.tar.gz": layouts.build_tar(layouts.build_common_voice("ro", [7]))}
    )
    system = evaluate("open-common-voice", copy=archive)
    assert (system["macro"]["groups"], system["macro"]["coverage"]) == (["eu", "ro"], "2 of 8")


CUSTOM_BENCHMARK = """
title = "Our calls"
levels = ["domain", "corpus"]
parts = [
    { corpus = "sales", source = "sales/metadata.jsonl", language = "es", domain = "phone" },
    { corpus = "support", source = "support", language = "es", domain = "phone", closed = true },
    { corpus = "slr76", domain = "studio" },
]
"""


def test_custom_benchmark_loads_from_one_file(evaluate, german_archive, tmp_path):
    write_manifest(tmp_path / "sales", [1, 2])
    write_manifest(tmp_path / "support", [3], sentence="planted secret")
    file = write_files(tmp_path, {"calls.toml": CUSTOM_BENCHMARK}) / "calls.toml"
    system = evaluate(file)
    assert (system["dataset"]["benchmark"], system["macro"]["coverage"]) == ("calls", "3 of 3")
    assert find_run_benchmark(system["dataset"]).title == "Our calls"

    run_build([file], tmp_path / "mine")
    assert evaluate(tmp_path / "mine")["score"] == system["score"]
    run_build([tmp_path / "mine"], tmp_path / "public", shareable=True)
    assert evaluate(tmp_path / "public")["macro"]["missing"] == ["support"]
    assert str(tmp_path) not in (tmp_path / "public" / "atlas.json").read_text()


def test_group_with_only_some_corpora_is_not_scored_as_the_benchmark(tmp_path):
    write_manifest(tmp_path / "sales", [1])
    declaration = 'parts = [{ corpus = "sales", source = "sales", language = "ro" }, { corpus = "protv" }]'
    assert (
        select([write_files(tmp_path, {"b.toml": declaration}) / "b.toml"], DataOptions())[0].benchmark
        is None
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("parts = [", "not valid TOML"),
        ('title = "x"', "parts: field required"),
        ('parts = [{ corpus = "slr76", sorce = "a" }]', "parts, entry 1, sorce: there is no such key"),
        ('parts = [{ corpus = "mine", language = "eu" }]', "give your own data a `source`"),
        ('parts = [{ corpus = "mine", source = "a" }]', "needs a `language`"),
        ('parts = [{ corpus = "mine", source = "a", language = "q!" }]', "not a language"),
        ('parts = [{ corpus = "alert", source = "a" }]', "is the name of Alert"),
        ('parts = [{ corpus = "slr76" }, { corpus = "slr76" }]', "listed twice"),
        ('parts = [{ corpus = "slr76", apart = true }]', "`apart`"),
        ('name = "Iberian"\nparts = [{ corpus = "slr76" }]', "is a built-in benchmark"),
        ('normalizer = "os:system"\nparts = [{ corpus = "slr76" }]', "normalizer: 'os:system' is not one of"),
    ],
)
def test_error_in_a_benchmark_file_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=f"b.toml.*{message}"):
        find_benchmark(write_files(tmp_path, {"b.toml": text}) / "b.toml")


@pytest.mark.parametrize(
    ("script", "name"),
    [("iberian_asr", "iberian"), ("camoes", "camoes"), ("ro_n3ws", "ro-n3ws"), ("taigi_asr", "taigi")],
)
def test_dataset_scripts_build_their_benchmarks(
    repository, german_archive, tmp_path, monkeypatch, script, name
):
    copy = german_archive if name == "iberian" else write_manifest(tmp_path / "mine", [1])
    corpus = find_benchmark(name).parts[-1].corpus
    monkeypatch.setattr(sys, "argv", [script, "--out", str(tmp_path / "out"), "--copy", f"{corpus}={copy}"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(repository / "dataset_scripts" / f"{script}.py"), run_name="__main__")
    selection, _ = select([tmp_path / "out"], DataOptions())
    assert (selection.benchmark, selection.clips[-1].corpus) == (name, corpus)
