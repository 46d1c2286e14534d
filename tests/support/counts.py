"""Scored clips made from numbers, with no text."""

import numpy as np

from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.text.languages import canonicalize_language


def build_scored_clips(errors, lengths=10, **columns):
    """Return clips with these substitutions in both units. A column is a list, or one label for all clips."""
    counts = np.zeros((len(errors), 4), np.int32)
    counts[:, 0], counts[:, 3] = errors, lengths
    labels = {
        name: [values] * len(errors) if isinstance(values, str) else [str(value) for value in values]
        for name, values in ({"language": "es"} | columns).items()
    }
    signatures = dict.fromkeys(map(canonicalize_language, labels["language"]), "none")
    return ScoredClips(labels, counts, counts, np.zeros(len(errors), bool), signatures)
