"""Charts, diffs and the formats of numbers and names."""

import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr_atlas.reports.diffs import abridge_edits, format_diff_html, format_diff_lines
from asr_atlas.reports.plots import (
    Dot,
    Point,
    find_pareto_front,
    plot_error_composition,
    plot_heat_map,
    plot_histogram,
    plot_intervals,
    plot_lines,
    plot_speed,
)
from asr_atlas.results import formatting
from asr_atlas.scoring.alignment import Edit
from asr_atlas.tables.grid import Grid
from asr_atlas.tables.terminal import get_display_width, to_text

NAME = "<b>$x$ 天"


def get_texts(chart):
    return [element.text for element in ElementTree.fromstring(chart.to_svg()).iterfind(".//{*}text")]


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 6), st.booleans()), max_size=12))
def test_pareto_front_is_the_comparable_points_that_none_dominates(values):
    points = [Point(str(index), speed, rate, None, flag) for index, (speed, rate, flag) in enumerate(values)]
    comparable = [point for point in points if point.is_comparable]

    def dominates(other, point):
        is_equal = (other.speed, other.rate) == (point.speed, point.rate)
        return other.speed >= point.speed and other.rate <= point.rate and not is_equal

    expected = {point for point in comparable if not any(dominates(other, point) for other in comparable)}
    assert set(find_pareto_front(points)) == expected


@pytest.mark.parametrize(
    "chart",
    [
        plot_heat_map([NAME], ["eu", "ca"], [[0.1, None]]),
        plot_error_composition([NAME], [[0, 0, 0]]),
        plot_intervals([NAME, "b"], {"": [Dot(0.1), Dot(None)]}, "WER"),
        plot_histogram({NAME: [2.0, 2.0], "b": []}, "Duration"),
        plot_lines({NAME: [(1, 2), (10, 1)], "b": []}, "Hours", "WER"),
        plot_speed([Point(NAME, 3, 0)], "RTFx"),
    ],
)
@pytest.mark.slow
def test_markup_in_a_name_is_drawn_literally_in_every_chart(chart):
    assert NAME in get_texts(chart)


def test_histogram_keeps_and_counts_outliers():
    assert "Duration; the last bar includes 1 up to 900" in get_texts(
        plot_histogram({"": [5.0] * 500 + [900]}, "Duration")
    )


@pytest.mark.slow
def test_concurrent_drawing_gives_the_same_svg():
    chart = plot_error_composition(["a", "b"], [[0.1, 0.02, 0.03], [0.2, 0, 0]])
    with ThreadPoolExecutor(3) as pool:
        assert set(pool.map(lambda _: chart.to_svg(), range(3))) == {chart.to_svg()}


def test_a_diff_keeps_both_texts_and_escapes_them():
    edits = [Edit("equal", "<a>", "<a>"), Edit("substitution", "b", "c"), Edit("insertion", "", "&")]
    html = format_diff_html(edits)
    for hidden, words in (("ins", ["&lt;a&gt;", "b"]), ("del", ["&lt;a&gt;", "c", "&amp;"])):
        assert re.sub(rf"<{hidden}>.*?</{hidden}>|<.*?>", "", html).split() == words


def test_abridged_loop_keeps_the_reference():
    html = format_diff_html(
        abridge_edits([Edit("insertion", "", "daha")] * 400 + [Edit("substitution", "tatil", "daha")])
    )
    assert html.count("daha") == 25
    assert "376 more" in html
    assert "<del>tatil</del>" in html


def test_one_huge_interval_does_not_set_the_scale():
    dots = [Dot(0.2, (0.1, 0.3)), Dot(0.4, (0.3, 0.5)), Dot(0.5, (0, 11))]
    ticks = [int(text) for text in get_texts(plot_intervals("abc", {"": dots}, "WER")) if text.isdecimal()]
    assert 50 <= max(ticks) <= 100


def test_terminal_alignments_wrap_and_line_up_han_text():
    lines = list(format_diff_lines([Edit("equal", "天", "天"), Edit("deletion", "氣", "")] * 40, "char"))
    assert (lines[0][:6], lines[1][:7], lines[2][:7]) == ("REF 天氣", "HYP 天**", "      D")
    assert max(map(get_display_width, lines)) <= 100


def test_negligible_negative_difference_has_no_minus_sign():
    assert formatting.format_points(-1e-9) == "+0.00"


@pytest.mark.parametrize(
    ("tag", "expected"),
    [("eu", "Basque"), ("pt-PT", "European Portuguese"), ("nan-TW", "Taigi"), ("qaa", "qaa")],
)
def test_language_name_is_english_or_else_the_tag(tag, expected):
    assert formatting.get_language_name(tag) == expected


def test_short_names_stay_distinct_and_keep_their_variant():
    models = {"a/x": "a/x", "b/x": "b/x", "c/y (by d/e)": "c/y"}
    assert list(formatting.shorten_names(models).values()) == ["a/x", "b/x", "y (by d/e)"]


def test_labels_sort_by_numeric_value():
    labels = ["unknown", "60-100", "13-59", "3-10"]
    assert formatting.sort_naturally(labels) == ["3-10", "13-59", "60-100", "unknown"]


def test_grid_aligns_columns_by_their_declared_type():
    grid = Grid(["System", "Id", "WER"], [["a", "7", "none"], ["b", "1234", "5.0"]], text_columns=["Id"])
    assert to_text(grid).splitlines()[2:] == ["a       7     none", "b       1234   5.0"]
