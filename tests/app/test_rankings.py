import csv
import io
import json
import shutil
from dataclasses import replace

import pytest
from support.leaderboard import FORMULA, run_systems
from support.runs import FakeSystem, make_corpus

from asr_atlas import evaluate_model
from asr_atlas.app.result_sets import Filters, PublishedResults
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.app.tabs.ranking import build_chart_cards
from asr_atlas.benchmarks import find_benchmark
from asr_atlas.hub.client import Target
from asr_atlas.hub.results import publish_results
from asr_atlas.results.published import is_rankable
from asr_atlas.results.runs import score_runs
from asr_atlas.runs.stored_run import load_runs
from asr_atlas.tables.export import to_csv
from asr_atlas.utils.errors import InputError

pytestmark = pytest.mark.slow


def load_first_results(directory):
    return ResultsStore(str(directory)).benchmarks[0].result_sets[0]


def load_published(name, table=0):
    return ResultsStore(None).get_benchmark(name).result_sets[table]


def list_names(filtered):
    return [system.name for system in filtered.ranking.systems]


def test_ranking_has_the_rates_of_scores_json(runs):
    filtered = load_first_results(runs).rank(Filters())
    scores = json.loads((runs / "scores.json").read_text())
    assert list_names(filtered) == [system["name"] for system in scores["systems"]]
    assert filtered.breakdown.headings == ["Basque", "Spanish"]
    rows = zip(filtered.ranking.systems, filtered.breakdown.rates, scores["systems"], strict=True)
    for row, group_rates, system in rows:
        assert row.rate == pytest.approx(system["wer"])
        assert row.interval == pytest.approx(system["word"]["interval"])
        assert group_rates == pytest.approx([system["languages"][tag]["wer"] for tag in ("eu", "es")])
        assert sum(row.error_kinds) == pytest.approx(row.rate)
    assert "best has the lowest WER" in filtered.ranking.conclusion
    assert "is statistically significant" in filtered.ranking.conclusion


def test_the_average_and_the_ranks_follow_the_languages(runs):
    filtered = load_first_results(runs).rank(Filters((("eu",),)))
    assert (
        filtered.ranking.systems[0].name,
        filtered.ranking.systems[0].rate,
        filtered.filter_description,
    ) == (
        "org/basque",
        0,
        "For Basque",
    )
    assert filtered.ranking.conclusion.startswith("basque (possibly contaminated) has the lowest WER")
    assert "on 60 clips in Basque." in filtered.ranking.conclusion


def test_filters_rank_the_rest_again_and_distinguish_unknown_from_false(runs):
    results = load_first_results(runs)
    filtered = results.rank(Filters(commercial=True))
    assert (filtered.ranking.systems[0].name, filtered.ranking.systems[0].rank) == ("org/basque", "1")
    assert filtered.hidden == {"org/best": False, FORMULA: None}
    assert "org/best" not in list_names(results.rank(Filters(max_parameters=1_000_000_000)))
    assert "org/best" in list_names(results.rank(Filters(max_parameters=2_000_000_000)))
    nobody = results.rank(Filters(supported=True))
    assert not nobody.ranking.systems
    assert "No model meets" in nobody.ranking.conclusion


def test_a_formula_stays_text_in_the_export(runs):
    rows = list(csv.DictReader(io.StringIO(to_csv(load_first_results(runs).rank(Filters()).to_grid()))))
    assert rows[-1]["System"] == f"'{FORMULA}"
    assert {row["Origin"] for row in rows} == {"measured: calls"}


def test_equal_systems_tie_and_one_that_lacks_a_language_is_not_ranked(tmp_path):
    manifest = make_corpus(tmp_path / "calls")
    run_systems([FakeSystem(0.0).build_plan("narrow")], manifest, tmp_path / "out", language="eu")
    run_systems([FakeSystem(0.2).build_plan(name) for name in "ab"], manifest, tmp_path / "out")
    results = load_first_results(tmp_path / "out")
    filtered = results.rank(Filters())
    assert [(row.name, row.rank) for row in filtered.ranking.systems] == [
        ("a", "1="),
        ("b", "1="),
        ("narrow", ""),
    ]
    assert [caveat.label for caveat in filtered.ranking.systems[-1].caveats] == ["partial"]
    assert "is not statistically significant" in filtered.ranking.conclusion
    assert list_names(results.rank(Filters((("eu",),))))[0] == "narrow"


def test_domains_can_be_selected_with_languages(tmp_path):
    manifest = make_corpus(tmp_path / "calls")
    lines = [json.loads(line) for line in manifest.read_text().splitlines()]
    lines = [line | {"domain": "news" if number < 20 else "talk"} for number, line in enumerate(lines)]
    manifest.write_text("\n".join(map(json.dumps, lines)))
    run_systems([FakeSystem(0.3).build_plan()], manifest, tmp_path / "out")
    results = load_first_results(tmp_path / "out")
    assert [group_filter.title for group_filter in results.group_filters] == ["Languages", "Domains"]
    counts = load_runs(tmp_path / "out")[0].load_counts()
    expected_rows = [
        pair == ("es", "news")
        for pair in zip(counts.columns["language"], counts.columns["domain"], strict=True)
    ]
    expected = counts.word[expected_rows, :3].sum() / counts.word[expected_rows, 3].sum()
    filtered = results.rank(Filters((("es",), ("news",))))
    assert filtered.ranking.systems[0].rate == pytest.approx(expected)
    assert filtered.breakdown.rates == [[pytest.approx(expected)]]
    assert results.rank(Filters()).breakdown.rates[0][1] != pytest.approx(expected)


def test_mandarin_output_is_not_ranked_against_taigi_references(tmp_path):
    mandarin = replace(FakeSystem(0.0).build_plan("mandarin"), metadata={"output_language": "zh"})
    manifest = make_corpus(tmp_path / "calls", languages=["nan-TW"])
    run_systems([mandarin, FakeSystem(0.3).build_plan("taigi")], manifest, tmp_path / "out")
    filtered = load_first_results(tmp_path / "out").rank(Filters())
    assert filtered.ranking.rate_name == "CER"
    assert [(row.name, row.rank) for row in filtered.ranking.systems] == [("taigi", "1"), ("mandarin", "")]


def test_with_no_runs_the_published_tables_are_shown():
    assert [benchmark.name for benchmark in ResultsStore(None).benchmarks] == [
        "iberian",
        "camoes",
        "ro-n3ws",
        "taigi",
    ]
    filtered = load_published("iberian").rank(Filters())
    best = filtered.ranking.systems[0]
    assert (best.name, best.rate, best.timing.rtfx, best.interval) == (
        "scribe_v2",
        pytest.approx(0.0645),
        8.0,
        None,
    )
    assert filtered.source.origin == "published"
    assert "cannot show whether a lead is statistically significant" in filtered.ranking.conclusion
    assert load_published("taigi").rank(Filters()).ranking.rate_name == "CER"


def test_published_filters_use_the_catalogue():
    results = load_published("iberian")
    assert list_names(results.rank(Filters(open_weights=True)))[0] == "seamless-m4t-v2-large"
    assert list_names(results.rank(Filters(open_weights=True, commercial=True)))[0] == "omniASR_LLM_1B_v2"
    assert "parakeet-tdt-0.6b-v3" not in list_names(results.rank(Filters(supported=True)))


def test_a_published_average_is_kept_as_printed_and_a_users_mean_is_labelled():
    results = load_published("camoes")
    assert results.group_filters[0].defaults == ("RS", "BN", "T/L", "CS", "SI")
    assert results.rank(Filters()).ranking.systems[0].rate == pytest.approx(0.125)
    filtered = results.rank(Filters((("RS", "AAP"),)))
    row = next(row for row in filtered.ranking.systems if row.name == "WhisperLv3-X (FT)")
    assert row.rate == pytest.approx((0.074 + 0.240) / 2)
    assert "lowest mean of the published WERs" in filtered.ranking.conclusion
    assert any("the paper does not print" in note for note in filtered.ranking.notes)
    rates = [row.rate for row in filtered.ranking.systems if row.rank]
    assert rates == sorted(rates)


def test_published_and_measured_rows_of_one_benchmark_are_separate(tmp_path, runs):
    shutil.copytree(runs, tmp_path / "out")
    for path in tmp_path.glob("out/*/run.json"):
        record = json.loads(path.read_text())
        record["dataset"]["benchmark"] = "iberian"
        path.write_text(json.dumps(record))
    measured, paper = (
        results.rank(Filters())
        for results in ResultsStore(str(tmp_path)).get_benchmark("iberian").result_sets
    )
    assert (measured.source.origin, len(measured.ranking.systems)) == ("measured", 4)
    assert (paper.source.origin, len(paper.ranking.systems)) == ("published", 11)


def test_a_damaged_run_is_named_and_the_others_are_shown(tmp_path, runs):
    out = shutil.copytree(runs, tmp_path / "out")
    (out / "org--best" / "run.json").write_text("{")
    store = ResultsStore(str(out))
    assert len(store.benchmarks[0].result_sets[0].runs) == 3
    (problem,) = store.problems
    assert problem.startswith("org--best is not shown")
    assert str(tmp_path) not in problem


def test_new_runs_appear_and_unchanged_ones_are_not_read_again(tmp_path, runs, calls):
    shutil.copytree(runs, tmp_path / "one")
    store = ResultsStore(str(tmp_path))
    results = store.get_measured("one")
    run_systems([FakeSystem().build_plan()], calls, tmp_path / "two")
    store.refresh()
    assert store.get_measured("one") is results
    assert list(store.get_measured("two").runs) == ["fake"]


def test_missing_directory_is_rejected(tmp_path):
    with pytest.raises(InputError, match="is not a directory"):
        ResultsStore(str(tmp_path / "absent"))


def test_counts_on_the_hub_give_the_same_ranking(hub, runs):
    selected = [run for run in load_runs(runs) if run.name == "org/basque"]
    publish_results(selected, Target("org/results"), text="never")
    (row,) = load_first_results("hf://datasets/org/results").rank(Filters()).ranking.systems
    error_rate = score_runs(selected)["systems"][0]["word"]
    assert (row.rate, row.interval) == (
        pytest.approx(error_rate["rate"]),
        pytest.approx(error_rate["interval"]),
    )


def test_results_that_cannot_be_fetched_leave_the_published_tables(hub):
    store = ResultsStore("hf://datasets/org/absent")
    assert store.benchmarks[0].name == "iberian"
    assert "Cannot read the results in org/absent" in store.problems[0]


def test_the_sex_gap_is_that_of_scores_json_and_names_its_groups(runs):
    results = load_first_results(runs)
    system = json.loads((runs / "scores.json").read_text())["systems"][0]
    gap = results.compute_sex_scores(Filters())[0][1]["pooled_gap"]
    assert gap["gap"] == pytest.approx(system["sex"]["pooled_gap"]["gap"])
    assert gap["interval"] == pytest.approx(system["sex"]["pooled_gap"]["interval"])
    *_, card = build_chart_cards(results, Filters((("eu",),)))
    assert card.chart.footnote.startswith("Female: 30 clips of 5 speakers; male: 30 clips of 5 speakers.")


def test_an_api_never_shares_a_speed_chart_with_local_models():
    local, api, *_ = build_chart_cards(load_published("iberian"), Filters())
    assert api.chart is None
    assert "scribe_v2" in api.title
    assert "scribe_v2" not in local.chart.to_svg()


def test_filters_keep_a_benchmarks_average_and_its_partial_caveat(tmp_path):
    corpora = {"bd-publico": "pt-PT", "speechdat": "pt-PT", "alert": "pt-PT", "camoes-bp": "pt-BR"}
    copies = {name: make_corpus(tmp_path / name, 20, languages=(tag,)) for name, tag in corpora.items()}
    evaluate_model(FakeSystem(0.1).build_plan(), "camoes", copy=copies, out=tmp_path / "out", progress=False)
    results = load_first_results(tmp_path / "out")

    men = results.rank_systems(["fake"], {"sex": ["male"]})
    assert "on 30 clips in European Portuguese, 3 of 14 parts" in men.conclusion
    assert "Reported separately, and not in the average: camoes-bp." in men.notes[0]
    read_speech = results.rank(Filters((("RS",),)))
    assert "on 40 clips in European Portuguese, 2 of 7 parts" in read_speech.ranking.conclusion
    assert [caveat.label for caveat in read_speech.ranking.systems[0].caveats] == ["partial"]
    both_varieties = results.rank_systems(["fake"], {"domain": ("BN", "BP")})
    assert "in Brazilian Portuguese (20) and European Portuguese (20)" in both_varieties.conclusion


def test_the_conclusion_names_the_languages_that_its_rate_leaves_out(tmp_path):
    manifest = make_corpus(tmp_path / "corpus", 40, languages=("eu", "zh-TW"))
    evaluate_model(FakeSystem(0.1).build_plan(), manifest, out=tmp_path / "out", progress=False)
    filtered = load_first_results(tmp_path / "out").rank(Filters())
    assert "on 20 clips in Basque. This does not cover Mandarin (Taiwan)" in filtered.ranking.conclusion
    assert "in CER only: zh-TW" in to_csv(filtered.to_grid())


def test_runs_are_scored_under_the_latest_protocol_as_in_the_report(tmp_path):
    manifest = make_corpus(tmp_path / "corpus")
    run_systems([FakeSystem(0.1).build_plan("a-older")], manifest, tmp_path / "out")
    run_systems([FakeSystem(0.2).build_plan("b-newer")], manifest, tmp_path / "out", normalizer="none")
    ranking = load_first_results(tmp_path / "out").rank(Filters()).ranking
    assert ranking.signature.startswith("normalizer:none")


def test_published_rows_with_one_label_keep_their_values():
    benchmark = find_benchmark("camoes")
    table = next(filter(is_rankable, benchmark.published))
    rows = [row.model_copy(update={"label": "same"}) for row in table.rows]
    filters = Filters((("RS", "BN"),))
    expected = PublishedResults(benchmark, table).rank(filters)
    actual = PublishedResults(benchmark, table.model_copy(update={"rows": rows})).rank(filters)
    assert actual.breakdown.rates == expected.breakdown.rates
    assert [row.rank for row in actual.ranking.systems] == [row.rank for row in expected.ranking.systems]
