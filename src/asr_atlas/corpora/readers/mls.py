"""Multilingual LibriSpeech. An id is SPEAKER_BOOK_NUMBER, and metainfo.txt gives each speaker's sex."""

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.readers.subset import CorpusSubset, read_index

_SEXES = {"F": "female", "M": "male"}


def is_needed(subset: CorpusSubset, member: str) -> bool:
    """Return whether the archive `member` is the speaker list or belongs to the split."""
    return member.endswith("metainfo.txt") or f"/{subset.split}/" in f"/{member}"


def read_clips(subset: CorpusSubset) -> list[Clip]:
    """Return the clips that SPLIT/transcripts.txt lists."""
    index = subset.find_file(f"{subset.split}/transcripts.txt")
    # Only the first two fields are read, because titles may contain the separator.
    speakers = read_index(subset.find_file("metainfo.txt"), 2, "|")
    sexes = {speaker: _SEXES.get(sex, "unknown") for _, (speaker, sex, *_) in speakers}
    clips = []
    for location, (clip_id, *words) in read_index(index, 2):
        speaker, recording = clip_id.partition("_")[0], clip_id.rpartition("_")[0]
        labels = {"speaker": speaker, "recording": recording, "sex": sexes.get(speaker, "unknown")}
        clips.append(subset.build_clip(location, clip_id, " ".join(words), **labels))
    return clips
