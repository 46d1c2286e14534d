"""Natural, synthetic and mixed training sets of a given duration, on the same sentences where possible."""

from collections.abc import Iterable, Sequence

from asr_atlas.corpora.clip import Clip, ClipKey
from asr_atlas.curation.columns import ORIGINAL_ID
from asr_atlas.curation.folds import hash_to_fraction
from asr_atlas.curation.measurement import fill_durations
from asr_atlas.utils.errors import InputError

# The share of synthetic speech in each of RO-N3WS's three training sets.
MIXES = {"natural": 0.0, "synthetic": 1.0, "mixed": 0.5}


def build_training_mix(
    natural: Sequence[Clip], synthetic: Sequence[Clip], hours: float, synthetic_share: float, seed: int = 0
) -> list[Clip]:
    """Return `hours` of speech, of which `synthetic_share` is synthetic. No sentence is in both forms."""
    if not hours > 0 or not 0 <= synthetic_share <= 1:
        raise InputError("A training set needs more than 0 hours, and a synthetic share from 0 to 1.")
    if any(clip.synthetic for clip in natural) or not all(clip.synthetic for clip in synthetic):
        raise InputError("The natural clips must all be natural, and the others all marked synthetic.")
    selected, _ = split_natural_clips(natural, hours * (1 - synthetic_share), seed)
    used = set(map(_get_sentence_key, selected))
    unused = [clip for clip in shuffle_by_sentence(synthetic, seed) if _get_sentence_key(clip) not in used]
    return selected + take_hours(unused, hours * synthetic_share, "synthetic speech")


def split_natural_clips(natural: Sequence[Clip], hours: float, seed: int) -> tuple[list[Clip], list[Clip]]:
    """Shuffle `natural`, and return its first `hours` and the rest, whose sentences a mix may synthesize."""
    shuffled = shuffle_by_sentence(natural, seed)
    selected = take_hours(shuffled, hours, "natural speech")
    return selected, shuffled[len(selected) :]


def shuffle_by_sentence(clips: Iterable[Clip], seed: int) -> list[Clip]:
    """Return `clips` in a seeded order that is the same for natural clips and their synthetic readings."""

    def compute_sort_key(clip: Clip) -> tuple[float, ClipKey]:
        _, language, original_id = _get_sentence_key(clip)
        return hash_to_fraction(seed, language, original_id), clip.key

    return sorted(clips, key=compute_sort_key)


def take_hours(clips: Sequence[Clip], hours: float, description: str) -> list[Clip]:
    """Return the shortest prefix of `clips` that lasts `hours`. `description` names them in the error."""
    selected, seconds = [], 0.0
    for clip in fill_durations(clips):
        if seconds >= hours * 3600:
            break
        selected.append(clip)
        seconds += clip.duration or 0.0
    if seconds < hours * 3600:
        raise InputError(
            f"{hours:g} hours of {description} are needed, and there are {seconds / 3600:.4g}. "
            "Request fewer hours, or add data."
        )
    return selected


def _get_sentence_key(clip: Clip) -> ClipKey:
    return clip.corpus, clip.language, clip.extra.get(ORIGINAL_ID) or clip.id
