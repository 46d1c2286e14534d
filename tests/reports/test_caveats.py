"""Every table and chart shows the caveats of the systems that it names."""

import copy
from dataclasses import replace

import pytest

from asr_atlas.reports.charts import build_speed_charts
from asr_atlas.reports.contents import build_report
from asr_atlas.reports.plots import Chart
from asr_atlas.reports.tables import build_comparison_tables
from asr_atlas.reports.terminal import render_results
from asr_atlas.results.caveats import SYMBOLS
from asr_atlas.results.runs import find_run_caveats, get_timing
from asr_atlas.tables.export import FORMATS
from asr_atlas.tables.terminal import get_display_width

pytestmark = pytest.mark.slow


@pytest.fixture
def results(three_systems):
    return copy.deepcopy(three_systems[1])


def rerank(results):
    """Return `results` with the ranking that its edited scores imply."""
    systems = results.scored.by_name
    for scores in results["systems"]:
        changes = {"caveats": list(find_run_caveats(scores)), "timing": get_timing(scores["speed"])}
        systems[scores["name"]] = replace(systems[scores["name"]], **changes)
    results.ranking = results.scored.rank_scores(results["comparison"], results["systems"])
    return results


def add_every_caveat(results):
    system = results["systems"][2]
    system |= {"failed": 2, "unsupported_languages": ["eu"], "not_comparable": ["zh-TW"]}
    system["settings"]["condition"] = "telephone"
    system["facts"] = {"training_corpora": ["fleurs"]}
    system["dataset"]["available_clips"] = 1000
    system["dataset"]["corpora"][0] |= {"corpus": "fleurs", "synthetic": True}
    system["macro"] |= {"partial": True, "coverage": "6 of 7", "missing": ["de"], "machine_references": 3}
    system["rescored"] = 4
    results["comparison"]["systems"][2] |= {"stale_clips": 1, "own_drafts": 2}
    return rerank(results)


def test_caveats_are_found_only_for_the_affected_run(results):
    unaffected, _, affected = add_every_caveat(results).ranking.systems
    assert unaffected.caveats == []
    assert [caveat.label for caveat in affected.caveats] == list(SYMBOLS)


def test_every_table_and_chart_that_names_a_system_shows_its_caveats(results):
    report = build_report(add_every_caveat(results))
    contents = [item.content for section in report.sections for item in section.items]
    texts = []
    for content in [*contents, *report.details[2].tables]:
        if isinstance(content, Chart):
            texts.append(content.to_svg())
        else:
            texts += [format_grid(content) for format_grid in FORMATS.values()]
    texts_with_name = [text for text in texts if "poor" in text]
    assert len(texts_with_name) > 40
    for text in texts_with_name:
        assert all(label.split()[-1] in text for label in SYMBOLS), text


def test_caveat_of_one_language_is_on_that_cell_only(results):
    results["systems"][2]["unsupported_languages"] = ["eu"]
    table = build_comparison_tables(rerank(results))["by-language"]
    assert table.header == ["System", "es", "eu", "zh-TW CER"]
    assert ["‡" in cell for cell in table.rows[2]] == [True, False, True, False]


def test_terminal_shows_rates_and_caveats_within_100_columns(results):
    text = render_results(add_every_caveat(results))
    error_rate = results["systems"][2]["languages"]["eu"]["word"]
    row = next(line for line in text.splitlines() if line.startswith("eu ‡"))
    assert f"{100 * error_rate['rate']:.2f}" in row
    assert f"[{100 * error_rate['interval'][0]:.1f}, " in row
    assert "2 clips failed" in text
    assert "WER is the mean over languages: es and eu." in text
    assert max(map(get_display_width, text.splitlines())) <= 100


def test_conclusion_spells_out_caveats(results):
    results["systems"][1]["failed"] = 1
    for system in results["systems"]:
        system["settings"]["condition"] = "telephone"
    conclusion = rerank(results).ranking.conclusion
    assert "near (incomplete) is not statistically significant." in conclusion
    assert conclusion.endswith(" All results are marked simulated.")


def test_run_with_margin_shows_its_full_corpus_estimate(results):
    estimate = {"rate": 0.104, "low": 0.095, "high": 0.113, "clips": 60, "available_clips": 1500}
    results["systems"][0]["dataset"] |= {
        "available_clips": 4500,
        "estimate": {"margin": 0.01, "languages": {"es": estimate}},
    }
    assert "es 60 of 1,500 10.40 [9.5, 11.3]" in " ".join(render_results(rerank(results)).split())


def test_speeds_from_different_setups_share_no_front_and_have_no_best(results):
    results["systems"][1]["speed"]["definition"] = "api"
    results["systems"][2]["speed"]["hardware"] = "H100"
    ranking = rerank(results).ranking
    table = ranking.to_grid()
    assert len(build_speed_charts(ranking)) == 3
    assert [row[-1] for row in table.rows] == ["a", "b", "c"]
    assert table.header.index("RTFx") not in {column for _, column in table.best}


def test_unranked_system_is_never_the_best(results):
    first, *others = results.ranking.systems
    ranking = replace(results.ranking, systems=[replace(first, rank=""), *others])
    assert (1, 2) in ranking.to_grid().best
