"""The Score text tab: pasted or uploaded transcripts, scored with each normalizer."""

import os
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import gradio as gr
import numpy as np

from asr_atlas.app.rendering import create_language_dropdown, create_panel, render, show_errors
from asr_atlas.app.server import UploadCache
from asr_atlas.benchmarks import list_benchmarks
from asr_atlas.results.formatting import format_percent
from asr_atlas.results.outputs import SystemOutput, Texts
from asr_atlas.scoring.clips import score_clips
from asr_atlas.scoring.counts import ERRORS
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.summary import Summary, summarize
from asr_atlas.tables.grid import Grid
from asr_atlas.tables.line_formats import has_line_layout
from asr_atlas.tables.transcripts import Transcripts, read_transcripts
from asr_atlas.text.languages import canonicalize_language, get_base_language
from asr_atlas.text.normalizers import NORMALIZER_NAMES
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.formatting import format_count, join_words
from asr_atlas.utils.messages import Message, collect_warnings, format_for_browser

_MAX_PAIRS = 500_000
_MAX_TOTAL_CHARACTERS = 10_000_000
_MAX_TEXT_CHARACTERS = 200_000
_MAX_SHOWN_PAIRS = 20
# The label of the control for each option.
_LABELS = {
    "language": "Language of the text",
    "predictions": "Predictions (CSV, TSV, xlsx, JSONL, Kaldi, trn or lines)",
    "references": "References, unless that file has them",
}
_EXAMPLE = {
    "References": "El tren sale a las 8, desde el andén 21.\n¿Cuánto cuesta el billete (ida y vuelta)?",
    "Predictions": "el tren sale a las ocho desde el andén veintiuno\ncuánto cuesta un billete ida y vuelta",
}


class NormalizerResult(NamedTuple):
    """The per-clip `output` and the `summary` of the transcripts under one normalizer."""

    output: SystemOutput
    summary: Summary


def add_score_text(uploads: UploadCache) -> None:
    """Add the tab's components to the current context."""

    @show_errors
    def score_text(references: str, predictions: str, language: str, normalizer: str) -> str:
        return _render_scores(*read_pasted_text(references or "", predictions or "", language), normalizer)

    @show_errors
    def score_files(predictions: str | None, references: str | None, language: str, normalizer: str) -> str:
        paths = {"predictions": predictions, "references": references}
        files = {role: (Path(path).name, uploads.read(path)) for role, path in paths.items() if path}
        if not predictions:
            raise InputError("Upload the file of predictions.")
        return _render_scores(*read_uploaded_files(files, language), normalizer)

    with gr.Row():
        language = create_language_dropdown(_LABELS["language"])
        normalizer = gr.Dropdown(list(NORMALIZER_NAMES), value="fair", label="Normalizer")
    with gr.Tabs():
        with gr.Tab("Paste"):
            with gr.Row():
                texts = [
                    gr.Textbox(example, label=f"{role}, one per line", lines=4, max_lines=12, min_width=300)
                    for role, example in _EXAMPLE.items()
                ]
            text_button = gr.Button("Score", variant="primary", elem_classes="action")
        with gr.Tab("Upload"):
            with gr.Row():
                files = [
                    gr.File(label=_LABELS[role], height=150, min_width=300, elem_id=f"{role}-file")
                    for role in ("predictions", "references")
                ]
            file_button = gr.Button("Score the files", variant="primary", elem_classes="action")
    panel = create_panel("", "text-scores")
    text_button.click(score_text, [*texts, language, normalizer], panel, concurrency_limit=4)
    file_button.click(score_files, [*files, language, normalizer], panel, concurrency_limit=4)


def read_pasted_text(references: str, predictions: str, tag: str) -> tuple[Transcripts, list[str]]:
    """Return the lines in the language `tag`, paired by id or else by position, and any warnings."""
    if not references.strip():
        raise InputError("Paste the references, one per line, or upload a file.")
    texts = {"references": references, "predictions": predictions}
    reference_lines, prediction_lines = (text.replace("\r\n", "\n").split("\n") for text in texts.values())
    if has_line_layout(reference_lines) and has_line_layout(prediction_lines):
        return read_uploaded_files({role: (role, text.encode()) for role, text in texts.items()}, tag)
    # A final line break adds no clip, but a blank line that is paired with a text does.
    count = max(len(text.rstrip().split("\n")) for text in texts.values())
    if min(len(reference_lines), len(prediction_lines)) < count:
        raise InputError(
            f"There are {len(references.rstrip().splitlines()):,} lines of references and "
            f"{len(predictions.rstrip().splitlines()):,} of predictions. Give one per line, and leave a line "
            "blank for an empty prediction."
        )
    columns = {"id": list(map(str, range(1, count + 1))), "language": [canonicalize_language(tag)] * count}
    return Transcripts(reference_lines[:count], prediction_lines[:count], columns), []


def read_uploaded_files(files: Mapping[str, tuple[str, bytes]], tag: str) -> tuple[Transcripts, list[str]]:
    """Return the transcripts in the language `tag`, and the readers' warnings.

    `files` has the name and the content of "predictions", and optionally of "references".
    """
    with TemporaryDirectory() as directory, collect_warnings() as warnings:
        paths = {role: Path(directory, role, name) for role, (name, _) in files.items()}
        for role, (_, content) in files.items():
            paths[role].parent.mkdir()
            paths[role].write_bytes(content)

        def format_message(message: Message) -> str:
            text = format_for_browser(message, _LABELS)
            for role in files:
                text = text.replace(f"{Path(directory, role)}{os.sep}", "")
            return text

        try:
            transcripts = read_transcripts(paths.pop("predictions"), list(paths.values()), language=tag)
        except InputError as error:
            raise InputError(format_message(error)) from None
    return transcripts, list(map(format_message, warnings))


def score_with_normalizers(
    transcripts: Transcripts, selected: str
) -> dict[str, NormalizerResult | InputError]:
    """Return the result or the error of `selected`, and of each normalizer that supports the languages."""
    references, predictions, columns = transcripts.references, transcripts.predictions, transcripts.columns
    lengths = [len(text if isinstance(text, str) else "".join(text)) for text in (*references, *predictions)]
    is_too_long = sum(lengths) > _MAX_TOTAL_CHARACTERS or max(lengths, default=0) > _MAX_TEXT_CHARACTERS
    if is_too_long or len(predictions) > _MAX_PAIRS:
        raise InputError(
            f"This page scores up to {_MAX_PAIRS:,} pairs and {_MAX_TOTAL_CHARACTERS:,} characters, with "
            f"{_MAX_TEXT_CHARACTERS:,} in one text. Use `asr-atlas score` for more."
        )
    # A paper's normalizer spells numbers in that paper's languages, so it does not apply to others.
    languages = set(map(get_base_language, set(columns["language"])))
    unsupported = {
        benchmark.normalizer
        for benchmark in list_benchmarks()
        if benchmark.published and not languages <= set(map(get_base_language, benchmark.languages))
    }
    texts = Texts(references, predictions, columns, {})
    results: dict[str, NormalizerResult | InputError] = {}
    for name in NORMALIZER_NAMES:
        if name == selected or name not in unsupported:
            protocol = Protocol(name, sclite_braces=transcripts.sclite_braces)
            try:
                counts = score_clips(references, predictions, columns, protocol)
                results[name] = NormalizerResult(
                    SystemOutput(texts, counts, protocol), summarize(counts, protocol)
                )
            except InputError as error:
                results[name] = error
    return results


def _render_scores(transcripts: Transcripts, warnings: list[str], normalizer: str) -> str:
    results = score_with_normalizers(transcripts, normalizer)
    selected = results[normalizer]
    if isinstance(selected, InputError):
        raise selected
    unit = selected.summary["unit"]
    if selected.summary[unit] is None:
        raise InputError(f"Under {normalizer}, the references have no text to score against.")
    if ids := transcripts.missing_ids:
        clips = f"{format_count(len(ids), 'clip')} ({join_words(ids, 5)})"
        warnings = [*warnings, f"No prediction for {clips}: counted as deletions."]
    errors, rows = {}, []
    for name, result in results.items():
        if isinstance(result, NormalizerResult):
            output, summary = result
            errors[name] = output.counts.get_counts(unit)[:, ERRORS].sum(axis=1)
            rows.append([name, *map(format_percent, (summary["wer"], summary["cer"])), summary["signature"]])
    error_rows = np.argsort(-errors[normalizer], kind="stable")[: np.count_nonzero(errors[normalizer])]
    return render(
        "text_scores",
        transcripts=transcripts,
        warnings=warnings,
        normalizer=normalizer,
        results=results,
        # The example is the pair whose error count differs most between normalizers.
        example_row=int(np.ptp(list(errors.values()), axis=0).argmax()),
        worst_rows=error_rows[:_MAX_SHOWN_PAIRS].tolist(),
        error_pair_count=len(error_rows),
        grid=Grid(["Normalizer", "WER", "CER", "Signature"], rows, text_columns=["Signature"]),
    )
