import csv
import io

from markdown_it import MarkdownIt

from asr_atlas.tables.export import to_csv, to_latex, to_markdown
from asr_atlas.tables.grid import Grid
from asr_atlas.tables.terminal import to_text


def test_terminal_columns_are_aligned_with_wide_and_control_characters():
    grid = Grid(["Word", "WER"], [["天氣", "5.0"], ["a\x1b", "12.5"]])
    assert to_text(grid).splitlines() == ["Word   WER", "----  ----", "天氣   5.0", "a     12.5"]


def test_markdown_syntax_in_cells_is_escaped():
    grid = Grid(["Name", "WER"], [["a|b <i>*c* [d](e)", "1.0"]], best=[(0, 1)])
    html = MarkdownIt().enable("table").render(to_markdown(grid))
    assert ">a|b &lt;i&gt;*c* [d](e)</td>" in html
    assert "<strong>1.0</strong>" in html


def test_csv_escapes_formulas_but_not_negative_numbers():
    rows = list(csv.reader(io.StringIO(to_csv(Grid(["a", "b", "c"], [["=1+1", "-2.5", "@x, y"]])))))
    assert rows[1] == ["'=1+1", "-2.5", "'@x, y"]


def test_latex_special_characters_are_escaped():
    latex = to_latex(Grid(["WER %"], [[r"[a_b] \input{x}"]], title="R&D"))
    assert r"{[}a\_b{]} \textbackslash{}input\{x\} \\" in latex
    assert r"\caption{R\&D.}" in latex


def test_a_long_latex_table_is_split_into_several_floats():
    latex = to_latex(Grid(["n", "gap"], [[f"row{n}", "-1.5"] for n in range(50)], title="Gaps"))
    assert latex.count(r"\begin{table}") == 2
    assert latex.count("$-$1.5") == 50


def test_a_wide_terminal_table_is_split_and_repeats_its_key_column():
    lines = to_text(Grid(["System", *map(str, range(20))], [["mine", *["100.00"] * 20]])).splitlines()
    assert max(map(len, lines)) <= 100
    assert [line.count("100.00") for line in lines if line.startswith("mine")] == [13, 7]
