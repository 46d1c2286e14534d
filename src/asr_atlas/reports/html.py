"""Writing a report: one HTML page with no script, and each table and chart as files for a paper."""

import json
import logging
import re
from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from asr_atlas.reports import FIGURE_FORMATS, diffs
from asr_atlas.reports.contents import Report, build_report
from asr_atlas.reports.plots import Chart
from asr_atlas.results.caveats import format_labels
from asr_atlas.results.model import Results
from asr_atlas.runs.anonymize import find_closed_rows, has_sharing_columns
from asr_atlas.tables.export import FILE_FORMATS, save_grid, to_html
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.hashing import compute_json_digest
from asr_atlas.utils.options import OneOrMany, StrPath
from asr_atlas.utils.outputs import OutputDirectory, is_unmodified_since

logger = logging.getLogger(__name__)

PAGE = "report.html"
# Before manifests, this file listed a report's tables and figures, without hashes.
_LEGACY_LIST = ".report-files.json"


def write_report(
    results: Results,
    out: StrPath,
    *,
    figures: OneOrMany[str] = FIGURE_FORMATS,
    with_closed_text: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write the report on `results`, as `asr-atlas report` does.

    Args:
        results: The results of runs or of transcripts.
        out: A directory for the page, `tables/` and `figures/`; or, if it ends in .html, the page alone.
        figures: The formats in which each chart is written: "svg", "png" or "pdf".
        with_closed_text: Whether to quote closed clips too. Such a report must not be shared.
        overwrite: Whether to replace files that the user wrote or edited.

    Returns:
        The path of the page.

    Raises:
        InputError: If a format is unknown, or a file may not be replaced.
    """
    if not isinstance(results, Results):
        raise InputError(f"`results` is {type(results).__name__}. Give a Results, as `load_results` returns.")
    figure_formats = [figures] if isinstance(figures, str) else figures
    if not set(figure_formats) <= set(FIGURE_FORMATS):
        raise InputError(Option("figures"), f" is {figures!r}. Choose from {format_values(FIGURE_FORMATS)}.")
    report = build_report(results, with_closed_text=with_closed_text)
    return save_report(report, Path(out).expanduser(), figure_formats, overwrite=overwrite)


def save_report(report: Report, path: Path, figure_formats: Sequence[str], *, overwrite: bool) -> Path:
    """Write `report` to `path` as `write_report` describes, and return the path of the page.

    The page is deleted first and written last, so an interruption cannot leave it with stale tables.
    """
    output, page_name = open_report_output(path, overwrite=overwrite)
    files = {} if _is_page(path) else _collect_files(report, figure_formats)
    stale_names = [] if _is_page(path) else _find_stale_files(output, set(files))
    output.validate(files)
    with output.stage(remove=stale_names, last=[page_name]) as staging:
        _write_page(report, staging / page_name)
        for name, content in files.items():
            (staging / name).parent.mkdir(exist_ok=True)
            if isinstance(content, Chart):
                content.save(staging / name)
            else:
                save_grid(content, staging / name)
    for name in stale_names:
        if name != _LEGACY_LIST:
            logger.info("Removed %s, which belonged to an earlier report.", path / name)
    return output.root / page_name


def open_report_output(path: Path, *, overwrite: bool) -> tuple[OutputDirectory, str]:
    """Return the directory of the report at `path` and its page's name, or raise `OverwriteError`."""
    root, page_name = (path.parent, path.name) if _is_page(path) else (path, PAGE)
    output = OutputDirectory(root, overwrite=overwrite, is_legacy_output=partial(_is_legacy_file, root))
    output.validate([page_name])
    return output, page_name


def write_run_page(results: Results, path: Path) -> None:
    """Write the page of an evaluation's `results` to `path`, so that `is_current_page` can check it."""
    _write_page(build_report(results), path, _format_sharing_tag(results))


def is_current_page(path: Path, results: Results) -> bool:
    """Return whether the page at `path` was written for the set of closed clips in `results`.

    Marking clips as closed changes no score, but must remove their text from the page.
    """
    return _format_sharing_tag(results).encode() in path.read_bytes()


def is_legacy_page(path: Path) -> bool:
    """Return whether `path` is a report's page, for directories that have no manifest."""
    page = path.read_bytes().rstrip()
    return b'<p class="note">Made by ASR Atlas ' in page and page.endswith(b"</html>")


def load_templates(directory: Path) -> Environment:
    """Return the templates in `directory`, in which every value is escaped and a missing one is an error."""
    loader = FileSystemLoader(directory)
    return Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


def _write_page(report: Report, path: Path, meta_tag: str = "") -> None:
    templates = load_templates(Path(__file__).with_name("templates"))
    templates.tests["chart"] = lambda content: isinstance(content, Chart)
    templates.globals |= {"diffs": diffs, "format_labels": format_labels, "to_html": to_html}
    page = templates.get_template("report.html").render(
        report=report, meta_tag=meta_tag, version=version("asr-atlas")
    )
    path.write_text(page, encoding="utf-8", errors="replace")


def _format_sharing_tag(results: Results) -> str:
    tables = [
        system.counts.columns
        for system in results.scored.by_name.values()
        if system.run and system.run.has_text
    ]
    closed_rows = [find_closed_rows(columns) for columns in tables if has_sharing_columns(columns)]
    return f'<meta name="closed-rows" content="{compute_json_digest(closed_rows)}">'


def _is_page(path: Path) -> bool:
    return path.suffix.lower() == ".html"


def _collect_files(report: Report, figure_formats: Sequence[str]) -> dict[str, Grid | Chart]:
    """Return the tables and charts of `report` by the relative path of each file to write."""
    files: dict[str, Grid | Chart] = {}
    for item in (item for section in report.sections for item in section.items):
        stem = re.sub(r"\W+", "-", item.name.lower())[:100]
        if isinstance(item.content, Chart):
            files |= {f"figures/{stem}.{suffix}": item.content for suffix in figure_formats}
        elif item.content:
            files |= {f"tables/{stem}.{suffix}": item.content for suffix in FILE_FORMATS}
    return files


def _find_stale_files(output: OutputDirectory, new_names: set[str]) -> list[str]:
    """Return the unedited files of an earlier report that are not among `new_names`."""
    earlier_names = {*output.recorded_names, *_read_legacy_list(output.root)} - new_names
    stale_names = [_LEGACY_LIST] if output.is_owned(_LEGACY_LIST) else []
    for path in sorted([*output.root.glob("figures/*"), *output.root.glob("tables/*")]):
        if (name := path.relative_to(output.root).as_posix()) not in earlier_names:
            continue
        if output.is_owned(name):
            stale_names.append(name)
        else:
            logger.warning("%s is from an earlier report, and is kept because it was edited.", path)
    return stale_names


def _read_legacy_list(root: Path) -> set[str]:
    try:
        return set(json.loads((root / _LEGACY_LIST).read_bytes())["files"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return set()


def _is_legacy_file(root: Path, name: str) -> bool:
    """Return whether `name` in `root` is an unedited file of a report that has no manifest."""
    path, list_path = root / name, root / _LEGACY_LIST
    if _is_page(path) and not (name == PAGE and list_path.exists()):
        return is_legacy_page(path)
    return name in {_LEGACY_LIST, PAGE, *_read_legacy_list(root)} and is_unmodified_since(path, list_path)
