"""Macro WER as an `evaluate` module."""

from asr_atlas.scoring.metric import TextMetric, compute_macro_metric


class MacroWer(TextMetric):
    """
    Args:
        predictions: a string per clip.
        references: per clip, a string or a list of valid strings.
        language: a BCP 47 tag for all clips; or `languages`, one per clip.
        speakers, recordings: optional, one per clip. The interval resamples them instead of clips.
        domains, corpora: optional, one per clip. Errors are pooled in each corpus, then averaged over the
            corpora of a domain, over domains, and over languages.
        average_by: other levels, outermost first, such as ["language"].
        expected: the innermost groups of a benchmark. If one is missing, `macro_wer` is None.
        sexes: optional, one per clip.
        normalizer: "fair" (the default), "none", "whisper-basic", "iberian", "camoes", "ro-n3ws", "taigi",
            or a function from text to text.
        equivalences: a file of further spellings that count as equal.
        sclite_braces: read { a / b / @ } in references as alternatives.
        seed: of the bootstrap; 0 by default.

    Returns:
        macro_wer, macro_wer_low, macro_wer_high: the average and its 95% interval, as fractions.
        pooled_wer, and each group's rate, such as wer_language_eu or wer_domain_RS.
        sex_gap_pooled, sex_gap_within_language: female minus male, each with _low and _high.
        skipped, left_out, signature.
    """

    description = "Word error rate averaged over languages, domains or corpora, with the female-male gap."

    def compute_scores(self, batch, options):
        """Return the scores that the class docstring lists."""
        return compute_macro_metric(batch, options)
