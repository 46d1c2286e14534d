"""Normalized WER as an `evaluate` module."""

from asr_atlas.scoring.metric import TextMetric, compute_pooled_metric


class NormalizedWer(TextMetric):
    """
    Args:
        predictions: a string per clip.
        references: per clip, a string or a list of valid strings.
        language: a BCP 47 tag for all clips; or `languages`, one per clip.
        speakers, recordings: optional, one per clip. The interval resamples them instead of clips.
        normalizer: "fair" (the default), "none", "whisper-basic", "iberian", "camoes", "ro-n3ws", "taigi",
            or a function from text to text.
        equivalences: a file of further spellings that count as equal.
        sclite_braces: read { a / b / @ } in references as alternatives.
        seed: of the bootstrap; 0 by default.

    Returns:
        wer, wer_low, wer_high: the pooled rate and its 95% interval, as fractions.
        substitutions, deletions, insertions, reference_length, skipped, left_out, signature.
    """

    description = "Word error rate that does not charge for how numbers and letters are written."

    def compute_scores(self, batch, options):
        """Return the scores that the class docstring lists."""
        return compute_pooled_metric(batch, options, "word")
