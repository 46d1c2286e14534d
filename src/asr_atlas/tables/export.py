"""A `Grid` as Markdown, CSV, LaTeX or HTML."""

import csv
import io
import re
from collections.abc import Callable
from html import escape
from pathlib import Path

from asr_atlas.tables.grid import Grid, strip_controls
from asr_atlas.tables.terminal import to_text

_LATEX_PAGE_ROWS = 36
_NUMBER = re.compile(r"[-+]?\d[\d,]*(\.\d+)?%?")
_MINUS = re.compile(r"(?<![^\s\[])-(?=\d)")
_CAVEAT_SYMBOLS = re.compile(r"(?<= )[*†‡§¶≈≠°⊘≡◊∆]+$|^[*†‡§¶≈≠°⊘≡◊∆]+(?= \d)")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_|<>&$~]|\](?=[(\[:])")
_LATEX_ESCAPES = str.maketrans(
    {character: rf"\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "–": "--", "†": r"\dag{}", "‡": r"\ddag{}"}
    | {"≈": r"$\approx$", "≠": r"$\neq$", "×": r"$\times$", "±": r"$\pm$", "→": r"$\rightarrow$"}
    | {"−": "$-$", "§": r"\S{}", "¶": r"\P{}", "°": r"\textdegree{}"}
    | {"⊘": r"$\oslash$", "≡": r"$\equiv$", "◊": r"$\diamond$", "∆": r"$\Delta$"}
    # After the \\ that ends a row, a bare [ or * would be read as its argument.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
)


def to_markdown(grid: Grid) -> str:
    """Return `grid` as a Markdown table, with its title and notes."""

    def escape_text(text: str) -> str:
        return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", strip_controls(text))

    rule = ["---:" if grid.is_numeric(column) else ":---" for column in range(len(grid.header))]
    rows = [list(map(escape_text, grid.header)), rule, *_format_rows(grid, escape_text, "**{}**", "-")]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    title = f"**{escape_text(grid.title)}**" if grid.title else ""
    return "\n\n".join(filter(None, [title, table, *map(escape_text, grid.notes)])) + "\n"


def to_csv(grid: Grid) -> str:
    """Return the cells of `grid` as CSV. Text that resembles a formula is prefixed with an apostrophe."""

    def escape_formula(cell: str) -> str:
        return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) and not _NUMBER.fullmatch(cell) else cell

    rows = [grid.header, *grid.rows]
    if any(grid.caveats):
        rows = [[*row, caveats] for row, caveats in zip(rows, ["Marks", *grid.caveats], strict=True)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows([escape_formula(strip_controls(cell)) for cell in row] for row in rows)
    return text.getvalue()


def to_latex(grid: Grid) -> str:
    """Return `grid` as a `table` float that shrinks to fit the line, or several if it exceeds a page."""

    def escape_text(text: str) -> str:
        return strip_controls(text).translate(_LATEX_ESCAPES)

    alignments = "".join("r" if grid.is_numeric(column) else "l" for column in range(len(grid.header)))
    rows = [" & ".join(row) + r" \\" for row in _format_rows(grid, escape_text, r"\textbf{{{}}}", "−")]
    notes = [r"\par\smallskip\raggedright\footnotesize", *map(escape_text, grid.notes)] if grid.notes else []
    lines = [r"% Needs \usepackage{booktabs,graphicx}"]
    for start in range(0, len(rows) or 1, _LATEX_PAGE_ROWS):
        caption = escape_text(f"{grid.title}, continued" if start else grid.title)
        lines += [
            r"\begin{table}",
            r"\centering\small",
            *([rf"\caption{{{caption}.}}\smallskip"] if grid.title else []),
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignments}}}",
            r"\toprule",
            " & ".join(map(escape_text, grid.header)) + r" \\",
            r"\midrule",
            *rows[start : start + _LATEX_PAGE_ROWS],
            r"\bottomrule",
            r"\end{tabular}}",
            *notes,
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def to_html(grid: Grid) -> str:
    """Return `grid` as a `<table>`. Cells have the classes `key` and `number`, and tinted ones `--shade`."""

    def escape_text(text: str) -> str:
        return _CAVEAT_SYMBOLS.sub(r"<sup>\g<0></sup>", escape(strip_controls(text)))

    def format_cell(tag: str, text: str, row_index: int, column: int) -> str:
        css_class = ' class="key"' if column == grid.key_columns - 1 else ""
        if grid.is_numeric(column):
            css_class = ' class="number"'
        shade = grid.shades.get((row_index, column))
        style = "" if shade is None else f' style="--shade:{shade:.2f}"'
        return f"<{tag}{css_class}{style}>{text}</{tag}>"

    head = "".join(format_cell("th", escape(text), -1, column) for column, text in enumerate(grid.header))
    body = "\n".join(
        f"<tr>{''.join(format_cell('td', text, index, column) for column, text in enumerate(row))}</tr>"
        for index, row in enumerate(_format_rows(grid, escape_text, "<b>{}</b>", "−"))
    )
    return f"<table><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>"


def _format_rows(grid: Grid, escape_text: Callable[[str], str], bold: str, minus: str) -> list[list[str]]:
    """Return the escaped rows. `bold` is the template for the best cells, and `minus` is the minus sign."""

    def format_cell(cell: str, row_index: int, column: int) -> str:
        text = escape_text(_MINUS.sub(minus, cell) if grid.is_numeric(column) else cell)
        return bold.format(text) if (row_index, column) in grid.best else text

    return [
        [format_cell(cell, index, column) for column, cell in enumerate(row)]
        for index, row in enumerate(grid.rows)
    ]


FORMATS = {"text": to_text, "markdown": to_markdown, "csv": to_csv, "latex": to_latex}
# The writer and encoding by suffix. Without the byte-order mark, Excel reads UTF-8 as Windows-1252.
FILE_FORMATS = {"md": (to_markdown, "utf-8"), "csv": (to_csv, "utf-8-sig"), "tex": (to_latex, "utf-8")}


def save_grid(grid: Grid, path: Path) -> None:
    """Write `grid` to `path`, in the format that its suffix names."""
    format_grid, encoding = FILE_FORMATS[path.suffix[1:]]
    path.write_text(format_grid(grid), encoding=encoding, errors="replace")
