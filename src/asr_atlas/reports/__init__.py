"""Rendering `Results` as tables, charts, terminal text and an HTML report. Nothing is scored here."""

FIGURE_FORMATS = ("svg", "png", "pdf")
