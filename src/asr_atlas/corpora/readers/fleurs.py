"""FLEURS as raw files. The first field numbers the sentence, and there are no speaker ids."""

from pathlib import PurePath

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.readers.subset import CorpusSubset, read_index
from asr_atlas.scoring.sex_labels import parse_sex_labels


def read_clips(subset: CorpusSubset) -> list[Clip]:
    """Return the clips that CODE/SPLIT.tsv lists."""
    index = subset.find_file(f"{subset.code}/{subset.split}.tsv")
    rows = list(read_index(index, 7))
    sexes = parse_sex_labels((cells[-1] for _, cells in rows), index)
    return [
        subset.build_clip(
            location, PurePath(name).stem, text, sex=sexes[sex], extra={"sentence_id": sentence_id}
        )
        for location, (sentence_id, name, text, *_, sex) in rows
    ]
