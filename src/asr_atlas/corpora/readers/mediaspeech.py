"""MediaSpeech: a directory per language, with a .txt for each WAV or FLAC file, and no index or labels."""

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.readers.subset import CorpusSubset
from asr_atlas.tables.readers import read_text_as_line
from asr_atlas.utils.errors import InputError, format_values


def read_clips(subset: CorpusSubset) -> list[Clip]:
    """Return the clips in the directory that is named after the language's code."""
    audio = [path for path in subset.audio_files.values() if path.parent.name.upper() == subset.code]
    if not audio:
        raise subset.build_layout_error(f"directory {subset.code}/ with audio")
    directories = {path.parent for path in audio}
    texts = {path.stem: path for directory in directories for path in directory.glob("[!.]*.txt")}
    if unpaired := sorted(texts.keys() ^ {path.stem for path in audio}):
        names = format_values(unpaired, 3)
        raise InputError(f"{subset.source}: {names} lack their audio or .txt. Fetch it again.")
    return [
        subset.build_clip(subset.source, path.stem, read_text_as_line(texts[path.stem])) for path in audio
    ]
