"""One alignment, shown as HTML or as lines for a terminal."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from asr_atlas.scoring.alignment import Edit
from asr_atlas.scoring.counts import Unit
from asr_atlas.tables.grid import strip_controls
from asr_atlas.tables.terminal import TERMINAL_COLUMNS, get_display_width, pad_cell

# The tints are translucent, to suit light and dark pages. Text decorations make colour optional.
DIFF_CSS = """
.diff { line-height: 1.9; overflow-wrap: anywhere; }
.diff del, .diff ins { padding: 0.1em 0.2em; border-radius: 3px; color: inherit; }
.diff del { text-decoration: line-through; }
.diff ins { text-decoration: underline; }
.diff .substitution del { background: #0072b21f; }
.diff .substitution ins { background: #0072b24d; }
.diff .deletion del { background: #e69f0059; }
.diff .insertion ins { background: #009e734d; }
"""
DIFF_LEGEND = (
    '<span class="diff"><span class="substitution"><del>reference</del><ins>substitution</ins></span> '
    '<span class="deletion"><del>deletion</del></span> '
    '<span class="insertion"><ins>insertion</ins></span></span>'
)
_LINE_PREFIXES = ("REF ", "HYP ", "    ")
_SEPARATORS = {"word": " ", "char": ""}
_MAX_EDITS = 240
_ABRIDGED_RUN_LENGTH = 24


def format_diff_html(edits: Sequence[Edit], unit: Unit = "word") -> str:
    """Return `edits` as HTML. An error has the reference in `<del>` and the prediction in `<ins>`."""
    separator = _SEPARATORS[unit]
    spans = []
    for kind, group in groupby(edits, key=lambda edit: edit.kind):
        run = list(group)
        reference = escape(separator.join(edit.reference for edit in run if edit.reference))
        prediction = escape(separator.join(edit.prediction for edit in run if edit.prediction))
        deleted = f"<del>{reference}</del>" if reference else ""
        inserted = f"<ins>{prediction}</ins>" if prediction else ""
        spans.append(reference if kind == "equal" else f'<span class="{kind}">{deleted}{inserted}</span>')
    return f'<span class="diff" dir="auto">{separator.join(spans)}</span>'


def abridge_edits(edits: Sequence[Edit]) -> list[Edit]:
    """Return `edits` with loops and very long texts cut short. Each cut says how many edits it omits."""
    kept: list[Edit] = []
    remaining_count = len(edits)
    for kind, group in groupby(edits, key=lambda edit: edit.kind):
        if len(kept) >= _MAX_EDITS:
            note = f" […{remaining_count:,} more] "
            return [*kept, Edit("equal", note, note)]
        run = list(group)
        remaining_count -= len(run)
        if len(run) > 2 * _ABRIDGED_RUN_LENGTH:
            note = f" […{len(run) - _ABRIDGED_RUN_LENGTH:,} more] "
            cut = Edit(kind, "" if kind == "insertion" else note, "" if kind == "deletion" else note)
            run[_ABRIDGED_RUN_LENGTH:] = [cut]
        kept += run
    return kept


def format_diff_lines(edits: Sequence[Edit], unit: Unit = "word") -> Iterator[str]:
    """Yield the reference above the prediction, with S, D or I under each error, wrapped for a terminal."""
    separator, indent = _SEPARATORS[unit], len(_LINE_PREFIXES[0])
    lines, line_width = list(_LINE_PREFIXES), indent
    for edit in edits:
        reference, prediction = strip_controls(edit.reference), strip_controls(edit.prediction)
        width = max(get_display_width(reference), get_display_width(prediction), 1)
        if line_width + width > TERMINAL_COLUMNS and line_width > indent:
            yield from map(str.rstrip, lines)
            lines, line_width = list(_LINE_PREFIXES), indent
        letter = "" if edit.kind == "equal" else edit.kind[0].upper()
        cells = (reference or "*" * width, prediction or "*" * width, letter)
        lines = [line + pad_cell(cell, width) + separator for line, cell in zip(lines, cells, strict=True)]
        line_width += width + len(separator)
    yield from map(str.rstrip, lines)
