"""The files and the page that `asr-atlas report` writes."""

import csv
import shutil

import pytest
from support.browser import PHONE, launch_chromium, open_page
from support.runs import FakeSystem, make_corpus

from asr_atlas import evaluate_model
from asr_atlas.reports.terminal import build_reproduction_tables

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_the_report_writes_every_table_and_figure(run_command, three_systems, tmp_path):
    directory, results = three_systems
    run_command(
        "report", directory, "--out", tmp_path, "--figures", "svg", "--figures", "png", "--by", "speaker"
    )
    figures = ["by-language", "by-speaker", "composition", "durations", "ranking", "sex", "speed"]
    assert sorted(path.stem for path in tmp_path.glob("figures/*.svg")) == figures
    assert (tmp_path / "figures/speed.png").read_bytes().startswith(b"\x89PNG")
    assert {path.suffix for path in tmp_path.glob("tables/ranking.*")} == {".md", ".csv", ".tex"}
    ranking, languages = (read_rows(tmp_path / f"tables/{name}.csv") for name in ("ranking", "by-language"))
    for system, overall, by_language in zip(results["systems"], ranking, languages, strict=True):
        assert overall["WER"] == f"{100 * system['wer']:.2f}"
        assert by_language["Mandarin (Taiwan) CER"] == f"{100 * system['languages']['zh-TW']['cer']:.2f}"
    total = read_rows(tmp_path / "tables/data.csv")[-1]
    assert (total["Clips"], total["Speakers"], total["Female %"]) == ("180", "36", "50")


def test_new_report_removes_only_stale_files_of_the_last_report(run_command, three_systems, tmp_path):
    run_command("report", three_systems[0], "--out", tmp_path, "--figures", "svg")
    (tmp_path / "tables/mine.tex").write_text("mine")
    run_command("report", three_systems[0] / "org--good", "--out", tmp_path, "--figures", "svg")
    assert not (tmp_path / "tables/pairs.tex").exists()
    assert (tmp_path / "tables/mine.tex").exists()


def test_runs_without_transcripts_are_reported(run_command, three_systems, tmp_path):
    closed = shutil.copytree(three_systems[0], tmp_path / "closed", ignore=shutil.ignore_patterns("*.jsonl"))
    run_command("report", closed, "--out", tmp_path / "page.html")
    assert "No clips are shown" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "only its counts" in run_command("score", closed, "--alignments", status=2)


def test_the_page_is_offline_fits_a_phone_and_keeps_markup_as_text(tmp_path):
    class MarkupSystem(FakeSystem):
        def predict(self, number):
            return MARKUP

    plans = [MarkupSystem().build_plan(MARKUP), FakeSystem(0.1).build_plan("org/" + "long-name-" * 8)]
    manifest = make_corpus(tmp_path / "corpus")
    evaluate_model(plans, manifest, out=tmp_path / "out", normalizer="none", progress=False)
    with (
        launch_chromium() as browser,
        open_page(browser, (tmp_path / "out/report.html").as_uri(), viewport=PHONE) as page,
    ):
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        assert page.locator("img, script").count() == 0
        assert MARKUP in page.locator("td.key").all_inner_texts()
        assert page.locator(".clips ins", has_text="onerror=alert(1)>").count() > 0
        assert page.locator("figure svg").count() == 5
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


BENCHMARK = """
parts = [
    { corpus = "north", source = "es/manifest.jsonl", language = "es", clips = 41 },
    { corpus = "south", source = "eu/manifest.jsonl", language = "eu" },
]

[[published]]
name = "Table 1"
title = "Results"
columns = [
    { label = "Mean", measure = "wer" },
    { label = "Spanish", measure = "wer", level = "language", group = "es" },
    { label = "Basque", measure = "wer", level = "language", group = "eu" },
    { label = "RTFx", measure = "median_rtfx" },
]
rows = [
    { label = "Ours", model = "ORG/model", cells = [90.0, 20.0, "-", 11.5] },
    { label = "Theirs", cells = [1, 2, 3, 4] },
]
"""


@pytest.mark.parametrize("languages", [["es", "eu"], ["es"]])
def test_difference_from_published_value_is_given_only_if_comparable(run_command, tmp_path, languages):
    for language in ("es", "eu"):
        make_corpus(tmp_path / language, languages=(language,))
    declaration = tmp_path / "paper.toml"
    declaration.write_text(BENCHMARK)
    plan = FakeSystem(0.2).build_plan("org/model")
    results = evaluate_model(plan, declaration, out=tmp_path / "out", language=languages, progress=False)
    table = build_reproduction_tables(results)["reproduction-paper"]
    mean, spanish, speed = (dict(zip(table.header, row, strict=True)) for row in table.rows)
    measured = 100 * results["systems"][0]["languages"]["es"]["wer"]
    assert (spanish["Published"], spanish["Measured"]) == ("20.0", f"{measured:.2f}")
    assert (spanish["Difference"], spanish["Published figure is"]) == (
        f"{measured - 20:+.2f}",
        "within the interval",
    )
    assert mean["Published figure is"] == ("outside the interval" if "eu" in languages else "on more corpora")
    assert (mean["Difference"] == "–") == ("eu" not in languages)
    assert speed["Measured"] == "–"
    assert "40 clips of north (es) for the paper's 41" in " ".join(table.notes)
    assert "Published, not measured here" in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    short = ("partial", "it has only 40 of the benchmark's 41 clips of north", ("es",))
    assert short in results.ranking.systems[0].caveats
    for arguments in (["score"], ["report", "--out", tmp_path / "page.html"]):
        printed = " ".join(run_command(*arguments, tmp_path / "out").split())
        assert f"Table 1: Spanish 20.0 {measured:.2f}" in printed
