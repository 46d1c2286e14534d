"""The layout of a built dataset, and its atlas.json, which describes it without opening any shard."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from asr_atlas.corpora.declarations import Declaration
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.outputs import is_unmodified_since
from asr_atlas.utils.validation import validate_model

METADATA_FILE = "atlas.json"
CARD_FILE = "README.md"
DATA_DIRECTORY = "data"
SHARD_PATTERN = f"{DATA_DIRECTORY}/*/*.parquet"
# Hidden, so that neither `load_dataset` nor a user takes a partial build for a complete one.
STAGING_DIRECTORY = ".building"
# The name of the default config.
ALL_LANGUAGES = "all"
# These columns replace `audio` in a split that only lists its files.
AUDIO_FILE_COLUMN, CHECKSUM_COLUMN, FILE_CHANNEL_COLUMN = "audio_file", "audio_sha256", "audio_file_channel"


class CorpusCounts(Declaration):
    """Totals over the clips of one corpus in one config and split."""

    corpus: str
    license: str
    clips: int
    seconds: float
    speakers: int
    female: int
    male: int
    synthetic: int
    machine_text: int


class SplitMetadata(Declaration):
    """One split of one language's config."""

    config: str
    language: str
    split: str
    # Without audio it is a manifest: each row has its file's name and SHA-256.
    has_audio: bool
    files: tuple[Annotated[str, Field(pattern=r"^data/\w[\w-]*/\w[\w.-]*\.parquet$")], ...]
    # The totals of each corpus in the split.
    holdings: tuple[CorpusCounts, ...]


class DatasetMetadata(Declaration):
    """The content of atlas.json."""

    format_version: Literal[1] = 1
    title: str
    description: str = ""
    notes: tuple[str, ...] = ()
    citation: str = ""
    # A hash of the rows, their audio and the options, by which a repeated build is recognized.
    fingerprint: str
    # Whether the terms of its corpora permit redistributing all of it.
    shareable: bool
    # The declaration of the benchmark that it was built from, without any path.
    benchmark: dict[str, Any] | None = None
    sections: tuple[SplitMetadata, ...]
    # The closed corpora that a shareable dataset omits.
    withheld: tuple[str, ...] = ()

    @property
    def corpus_counts(self) -> list[tuple[SplitMetadata, CorpusCounts]]:
        """Each split, paired with the totals of each of its corpora."""
        return [(split, counts) for split in self.sections for counts in split.holdings]

    @property
    def clip_count(self) -> int:
        """The number of clips in all splits."""
        return sum(counts.clips for _, counts in self.corpus_counts)

    @property
    def files(self) -> list[str]:
        """The relative path of every file of the dataset."""
        return [CARD_FILE, METADATA_FILE, *(file for split in self.sections for file in split.files)]

    @property
    def benchmark_differences(self) -> list[str]:
        """A sentence for each part, clip count or duration that differs from the benchmark's paper."""
        available = {(counts.corpus, split.language): counts for split, counts in self.corpus_counts}
        sentences = []
        for part in (self.benchmark or {}).get("parts", ()):
            name = f"{part['corpus']} ({part['language']})"
            if (counts := available.get((part["corpus"], part["language"]))) is None:
                if part["corpus"] not in self.withheld and not part.get("apart"):
                    sentences.append(f"{name} is part of the benchmark but not of this dataset.")
                continue
            hours = counts.seconds / 3600
            if (expected := part.get("clips", counts.clips)) != counts.clips:
                sentences.append(f"{name} has {counts.clips:,} clips here and {expected:,} in the paper.")
            if "hours" in part and not _matches_published_hours(hours, part["hours"]):
                sentences.append(f"{name} has {hours:,.2f} hours here and {part['hours']:g} in the paper.")
        return sentences


def _matches_published_hours(hours: float, published: float) -> bool:
    # Decoders differ a little on the length of an MP3, and "10" is read as 10.0.
    rounding_error = 0.05 if round(published, 1) == published else 0.005
    return abs(hours - published) <= max(0.005 * published, rounding_error)


def read_metadata_file(path: Path, source: object) -> DatasetMetadata:
    """Return the atlas.json at `path`, or raise an InputError that names the dataset `source`."""
    context = f"{source}: {METADATA_FILE} is damaged or from a newer asr-atlas"
    return validate_model(DatasetMetadata, path.read_bytes(), context, remedy="Upgrade, or build it again.")


def read_dataset_metadata(directory: Path) -> DatasetMetadata | None:
    """Return the metadata in `directory`, or None without a build. An unfinished build is an error."""
    path = directory / METADATA_FILE
    is_complete = path.is_file() and (directory / DATA_DIRECTORY).is_dir()
    if not is_complete and (directory / STAGING_DIRECTORY).is_dir():
        raise InputError(f"The build of {directory} has not finished. Repeat it to resume.")
    return read_metadata_file(path, directory) if path.is_file() else None


def find_valid_metadata(directory: Path) -> DatasetMetadata | None:
    """Return the metadata in `directory`, or None if it is missing or damaged."""
    try:
        return read_metadata_file(directory / METADATA_FILE, directory)
    except (InputError, OSError):
        return None


def is_legacy_build_file(directory: Path, name: str) -> bool:
    """Return whether `name` is an unedited file of the build in `directory`, judged without a manifest."""
    metadata = find_valid_metadata(directory)
    if metadata is None or name not in metadata.files:
        return False
    # Copying large shards takes long, so their modification times say nothing about edits.
    is_shard = name.startswith(f"{DATA_DIRECTORY}/")
    return is_shard or is_unmodified_since(directory / name, directory / METADATA_FILE)
