"""Shared parts of the tabs: autoescaping HTML templates, error notices and the language dropdown."""

from base64 import b64encode
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, Literal

import gradio as gr
from markupsafe import Markup

from asr_atlas.app.server import read_static
from asr_atlas.reports.diffs import DIFF_LEGEND, format_diff_html
from asr_atlas.reports.html import load_templates
from asr_atlas.results import formatting
from asr_atlas.results.formatting import get_language_name
from asr_atlas.tables.export import to_csv
from asr_atlas.tables.grid import Grid
from asr_atlas.text.languages import get_base_language
from asr_atlas.utils.errors import AtlasError
from asr_atlas.utils.formatting import format_count, join_words
from asr_atlas.utils.messages import format_for_browser

# The benchmarks' languages come first in every list.
_BENCHMARK_LANGUAGES = "eu ca gl pt-PT pt-BR es ro nan-TW de tr en zh-TW".split()
_OTHER_LANGUAGES = (
    "af am ar az be bg bn cs cy da el et fa fi fr ga he hi hr hu hy id is it ja ka kk ko lt lv mk ms mt nl "
    "no oc pl ru sk sl sq sr sv sw ta th uk ur vi yue zh-CN"
).split()


def is_taigi(tag: str) -> bool:
    """Return whether the language `tag` is Taigi, in any region."""
    return get_base_language(tag) == "nan"


def get_listed_tag(tag: str) -> str:
    """Return the dropdown's value for the language `tag`. Taigi is listed once, as nan-TW."""
    return "nan-TW" if tag == "nan" else tag


def create_language_dropdown(label: str, extra_tags: Iterable[str] = ()) -> gr.Dropdown:
    """Return a dropdown of the common languages and `extra_tags`."""
    others = sorted(_OTHER_LANGUAGES, key=get_language_name)
    tags = dict.fromkeys([*_BENCHMARK_LANGUAGES, *map(get_listed_tag, extra_tags), *others])
    return gr.Dropdown([(get_language_name(tag), tag) for tag in tags], value="es", label=label)


def create_panel(html: str = "", element_id: str | None = None, *, has_pager: bool = False) -> gr.HTML:
    """Return a component for `html`, styled by leaderboard.css alone. A pager in it triggers `select`."""
    script = read_static("pager.js") if has_pager else None
    return gr.HTML(html, elem_id=element_id, elem_classes="atlas", apply_default_css=False, js_on_load=script)


def render(template: str, **values: Any) -> str:
    """Return the HTML of the template named `template`, given its `values`."""
    return _TEMPLATES.get_template(f"{template}.html").render(values)


def render_notice(text: str, kind: Literal["info", "error", "success"] = "info") -> str:
    """Return the HTML of a message box with `text`."""
    return render("notice", text=text, kind=kind)


def show_errors[**P](handler: Callable[P, str]) -> Callable[P, str]:
    """Decorate `handler` so that it returns the HTML of an error notice instead of raising an AtlasError."""

    @wraps(handler)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> str:
        try:
            return handler(*args, **kwargs)
        except AtlasError as error:
            return render_notice(format_for_browser(error), "error")

    return wrapper


def _encode_csv_url(grid: Grid) -> str:
    """Return `grid` as a data URL, so that the download equals the table on screen and needs no storage."""
    # Excel reads a CSV file as UTF-8 only after a byte-order mark.
    return f"data:text/csv;base64,{b64encode(to_csv(grid).encode('utf-8-sig', 'replace')).decode()}"


_TEMPLATES = load_templates(Path(__file__).with_name("templates"))
_TEMPLATES.globals |= {"DIFF_LEGEND": Markup(DIFF_LEGEND), "RATE_NAMES": formatting.RATE_NAMES}
_TEMPLATES.tests["taigi"] = is_taigi
_TEMPLATES.filters |= {
    "percent": formatting.format_percent,
    "points": formatting.format_points,
    "interval": formatting.format_interval,
    "signed_interval": formatting.format_signed_interval,
    "speed": formatting.format_speed,
    "p_value": formatting.format_p_value,
    "parameters": formatting.format_parameters,
    "count_of": format_count,
    "join_words": join_words,
    "language": get_language_name,
    "csv_url": _encode_csv_url,
    "message": format_for_browser,
    "diff": lambda edits, unit: Markup(format_diff_html(edits, unit)),
}
