"""The page of a published metric. `evaluate`'s widget calls parts of Gradio that no longer exist."""

import re
from html import escape
from typing import Any

import gradio as gr

from ..text.normalizers import NORMALIZER_NAMES
from ..utils.errors import InputError

_REFERENCES = "Tinc vint-i-tres anys.\nCostó tres mil euros.\nEgun on guztioi!"
_PREDICTIONS = "tinc 23 anys\nCostó 3.000 €\negun on guztiei"
_LANGUAGES = "ca\nes\neu"


def build_widget(metric: Any, card: str) -> gr.Blocks:
    """Return a page that calls `metric.compute` on pasted text, above the Markdown of `card`."""

    def compute(references: str, predictions: str, languages: str, normalizer: str) -> dict[str, Any]:
        reference_lines, prediction_lines = references.rstrip("\n").split("\n"), predictions.split("\n")
        # A last empty line is an empty prediction only where there is a reference for it.
        while len(prediction_lines) > len(reference_lines) and not prediction_lines[-1].strip():
            prediction_lines.pop()
        tags = languages.split()
        columns = {"language": tags[0]} if len(tags) == 1 else {"languages": tags or None}
        texts = {"references": reference_lines, "predictions": prediction_lines}
        try:
            return dict(metric.compute(normalizer=normalizer, **texts, **columns))
        except InputError as error:
            raise gr.Error(escape(str(error)), print_exception=False) from None

    return gr.Interface(
        compute,
        [
            gr.Textbox(_REFERENCES, lines=4, label="References", info="One clip per line"),
            gr.Textbox(_PREDICTIONS, lines=4, label="Predictions", info="An empty line is an empty output"),
            gr.Textbox(_LANGUAGES, lines=3, label="Languages", info="One tag for all clips, or one per line"),
            gr.Dropdown(list(NORMALIZER_NAMES), value="fair", label="Normalizer"),
        ],
        gr.JSON(label="Result (rates are fractions)"),
        title=metric.name,
        description=metric.description,
        article=re.sub(r"\A---\n.*?\n---\n", "", card, flags=re.DOTALL),
        flagging_mode="never",
        analytics_enabled=False,
        api_name="compute",
    )
