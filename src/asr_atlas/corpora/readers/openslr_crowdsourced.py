"""OpenSLR 69, 76 and 77: a flat zip for each sex, with an index of ids and sentences."""

import re

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.readers.subset import CorpusSubset, read_index
from asr_atlas.utils.errors import InputError, format_values

# Galician men have the prefix "gam", not "glm".
_PREFIXES = {"ca": "ca[fm]", "eu": "eu[fm]", "gl": "(?:glf|gam)"}


def read_clips(subset: CorpusSubset) -> list[Clip]:
    """Return the clips of both sexes, sorted by id."""
    # Speaker numbers repeat across the sexes, so the prefix is part of the speaker.
    id_pattern = re.compile(rf"({_PREFIXES[subset.language]}_\d+)_\d+")
    clips = {}
    for index in subset.find_files("line_index.tsv", "line_index_female.tsv", "line_index_male.tsv"):
        for location, (clip_id, *cells) in read_index(index, 2):
            text, *other_cells = [cell for cell in cells if cell] or [""]
            if other_cells:
                raise InputError(f"{location} has more than an id and a sentence. Use the published index.")
            if match := id_pattern.fullmatch(clip_id):
                sex = "female" if clip_id[2] == "f" else "male"
                clips[clip_id] = subset.build_clip(location, clip_id, text, speaker=match[1], sex=sex)
    if not clips:
        raise subset.build_layout_error(f"line_index.tsv with clips in {subset.language}")
    if unlisted := [stem for stem in subset.audio_files if stem not in clips and id_pattern.fullmatch(stem)]:
        raise InputError(
            f"{subset.source}: no index lists {format_values(unlisted, 3)}. Both zips have a line_index.tsv, "
            "so one may have replaced the other. Give the zips, or extract them into separate directories."
        )
    return [clips[clip_id] for clip_id in sorted(clips)]
