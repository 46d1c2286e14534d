"""The terminal, the JSON, the report and the leaderboard show one ranking."""

import base64
import csv
import html
import io
import json
import re
import time

import pytest
from support.runs import FakeSystem, make_corpus

from asr_atlas import evaluate_model
from asr_atlas.app.result_sets import Filters
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.app.tabs.ranking import build_chart_cards, render_ranking
from asr_atlas.reports.contents import build_report
from asr_atlas.results.formatting import format_speed

pytestmark = pytest.mark.slow


class UnevenSystem(FakeSystem):
    """One slow clip sets its total RTFx far below its median. It fails on the clips in `failing_clips`."""

    def __init__(self, error_rate, failing_clips=()):
        super().__init__(error_rate)
        self.failing_clips = failing_clips

    def predict(self, number):
        if number in self.failing_clips:
            raise RuntimeError("429")
        if number == 5:
            time.sleep(0.1)
        return super().predict(number)


def read_csv(text):
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"))))


def strip_tags(markup):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", markup)).split())


def test_every_output_has_the_same_ranks_rates_caveats_speeds_and_conclusion(run_command, tmp_path):
    systems = {
        "org/good": UnevenSystem(0.05),
        "org/near": UnevenSystem(0.051),
        "org/poor": UnevenSystem(0.5, {7}),
    }
    plans = [system.build_plan(name) for name, system in systems.items()]
    directory, manifest = tmp_path / "out", make_corpus(tmp_path / "corpus", 120)
    results = evaluate_model(plans, manifest, out=directory, latency=True, progress=False)
    document = json.loads((directory / "scores.json").read_bytes())
    expected_rows = [
        [rank, f"{100 * scores['wer']:.2f}", format_speed(scores["speed"]["median_rtfx"]), caveats]
        for scores, rank, caveats in zip(
            document["systems"], ["1=", "1=", "3"], ["", "", "incomplete"], strict=True
        )
    ]
    assert [rank["rank"] for rank in document["comparison"]["systems"]] == [1, 1, 3]

    terminal = run_command("compare", directory)
    run_command("report", directory, "--out", tmp_path / "report", "--figures", "svg")
    store = ResultsStore(str(directory))
    measured = store.get_measured(".")
    leaderboard = render_ranking(measured.rank(Filters()), "corpus", store.problems)
    tables = {
        "terminal": read_csv(run_command("compare", directory, "--format", "csv")),
        "report": read_csv((tmp_path / "report/tables/ranking.csv").read_text(encoding="utf-8")),
        "leaderboard": read_csv(base64.b64decode(re.search('base64,([^"]*)', leaderboard)[1]).decode()),
    }
    for name, table in tables.items():
        rows = [[row[key] for key in ("Rank", "WER", "Median RTFx", "Marks")] for row in table]
        assert rows == expected_rows, name
    for report_row, leaderboard_row in zip(tables["report"], tables["leaderboard"], strict=True):
        assert report_row.items() <= leaderboard_row.items()
    shown_rows = [
        strip_tags(row).split() for row in re.findall(r"<tr>\s*<td.*?</tr>", leaderboard, re.DOTALL)
    ]
    assert [(row[0], row[-1]) for row in shown_rows] == [(row[0], row[2]) for row in expected_rows]

    conclusion = run_command("compare", directory, "--json")["verdict"]
    assert conclusion == results.ranking.conclusion
    assert conclusion in " ".join(terminal.split())
    with_names = conclusion.replace(" es (", " Spanish (").replace(" eu (", " Basque (")
    caveat = "† incomplete (poor (latency)): 1 clip failed, counted as deletions."
    for page in ((tmp_path / "report/report.html").read_text(encoding="utf-8"), leaderboard):
        assert with_names in strip_tags(page)
        assert caveat in strip_tags(page)

    contents = [item.content for section in build_report(results).sections for item in section.items]
    report_charts = {content.to_svg() for content in contents if hasattr(content, "to_svg")}
    leaderboard_charts = {card.chart.to_svg() for card in build_chart_cards(measured, Filters())}
    assert len(leaderboard_charts) == 4
    assert leaderboard_charts <= report_charts
