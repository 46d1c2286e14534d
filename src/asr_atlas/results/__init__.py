"""Scores of several systems, their ranking and their caveats. Every kind of output is rendered from these."""
