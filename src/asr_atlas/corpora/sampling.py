"""A seeded sample that is stratified by language, corpus and speaker."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest

from asr_atlas.corpora.clip import Clip

_STRATA: tuple[Callable[[Clip], str], ...] = (
    lambda clip: clip.language,
    lambda clip: clip.corpus,
    lambda clip: clip.speaker or clip.recording,
    lambda clip: clip.id,
)


def sample_clips(clips: Sequence[Clip], size: int, seed: int) -> list[Clip]:
    """Return `size` of `clips`, in their order. With the same `seed`, samples are nested."""
    keys = {clip.key for clip in _interleave_strata(clips, 0, str(seed))[:size]}
    return [clip for clip in clips if clip.key in keys]


def _interleave_strata(clips: Sequence[Clip], depth: int, salt: str) -> Sequence[Clip]:
    """Return `clips` in round-robin order over the groups of `_STRATA[depth]`, and recursively in each."""
    if depth == len(_STRATA) or len(clips) == 1:
        return clips
    groups = defaultdict(list)
    for clip in clips:
        groups[f"{salt}\0{_STRATA[depth](clip)}"].append(clip)
    # A hash, unlike a random generator, gives the same order whatever the row order or Python version.
    order = sorted(groups, key=lambda name: hashlib.blake2b(name.encode(), digest_size=8).digest())
    rounds = zip_longest(*(_interleave_strata(groups[name], depth + 1, name) for name in order))
    return [clip for clip in chain.from_iterable(rounds) if clip is not None]
