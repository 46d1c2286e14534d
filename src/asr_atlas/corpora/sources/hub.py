"""Datasets in the layout of the Hugging Face Hub, by id or in a local directory."""

import json
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, override

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.fields import Rows
from asr_atlas.corpora.hub_files import HubFile, build_hub_locator, translate_dataset_errors
from asr_atlas.corpora.manifest import build_manifest_rows, infer_path_defaults, read_manifest_table
from asr_atlas.corpora.options import choose_split
from asr_atlas.corpora.parquet import open_shard, read_parquet_rows
from asr_atlas.corpora.paths import Locator, build_audio_locator
from asr_atlas.corpora.rows import build_clips, list_splits
from asr_atlas.corpora.sources.base import DatasetSource
from asr_atlas.corpora.sources.memory import ArrowSource
from asr_atlas.text.languages import canonicalize_language, matches_language
from asr_atlas.utils.errors import AtlasError, InputError, Option, format_values
from asr_atlas.utils.files import write_json
from asr_atlas.utils.hashing import compute_json_digest
from asr_atlas.utils.hub import get_cache_directory

_LISTING_VERSION = 1
_AUDIOFOLDER_INDEXES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


@dataclass(frozen=True)
class _Listing:
    """The files of one config, as `datasets` resolves them."""

    config: str
    # The name of the `datasets` builder, such as "parquet" or "audiofolder".
    format: str
    # For each split, local paths or hf:// URLs that name a commit.
    files: dict[str, list[str]]


class HubSource(DatasetSource):
    """The dataset with the Hub id `name`, or in the directory `name`. A loading script is never run."""

    @override
    def list_splits(self) -> list[str]:
        listing = self._listings[0]
        if len(listing.files) > 1:
            return list(listing.files)
        return list_splits(next(self._read_rows(listing, None)), self.options)

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        clips = []
        for listing in self._listings:
            # The only split of a repository may have a split column, which then selects the rows.
            file_split, row_split = (split, None) if len(listing.files) > 1 else (None, split)
            for rows in self._read_rows(listing, file_split):
                clips += build_clips(rows, replace(self.options, split=row_split))
        return clips

    @cached_property
    def _is_local(self) -> bool:
        return Path(self.name).is_dir()

    @cached_property
    def _listings(self) -> list[_Listing]:
        """The selected configs, cached on disk because `datasets` cannot resolve their files offline."""
        from huggingface_hub import constants

        if self._is_local:
            return self._resolve_listings()
        options = self.options
        query = [_LISTING_VERSION, self.name, options.revision, options.config, options.languages]
        path = get_cache_directory("corpora", "listings") / f"{compute_json_digest(query)}.json"
        if not constants.HF_HUB_OFFLINE:
            write_json(path, list(map(asdict, self._resolve_listings())))
        try:
            return [_Listing(**fields) for fields in json.loads(path.read_bytes())]
        except (FileNotFoundError, ValueError) as error:
            raise InputError(
                f"{self.name} is not a path, and was not downloaded with these options. "
                "Unset HF_HUB_OFFLINE once."
            ) from error

    def _resolve_listings(self) -> list[_Listing]:
        import datasets

        name, revision = self.name, self.options.revision
        try:
            with nullcontext() if self._is_local else translate_dataset_errors(name):
                builders = list(map(self._load_builder, self._select_configs()))
        except AtlasError:
            raise
        except (OSError, ValueError, RuntimeError, datasets.exceptions.DatasetsError) as error:
            if "Dataset scripts are no longer supported" in str(error):
                raise InputError(
                    f"{name} is a loading script, which is never run. Check whether `asr-atlas dataset list` "
                    "names the corpus, or try the Hub's conversion with ",
                    Option("dataset_revision", "refs/convert/parquet"),
                    ".",
                ) from error
            if str(error).startswith(("Config name is missing", "BuilderConfig")):
                configs = format_values(datasets.get_dataset_config_names(name, revision), 30)
                raise InputError(f"{name} has the configs {configs}. Set ", Option("config"), ".") from error
            raise InputError(f"Cannot open {name!r}: {error}\nCheck its name and files.") from error
        listings = []
        for builder in builders:
            files = {str(split): list(map(str, paths)) for split, paths in builder.config.data_files.items()}
            listings.append(_Listing(builder.config.name, builder.name, files))
        return listings

    def _load_builder(self, config: str | None) -> Any:
        from datasets import load_dataset_builder

        return load_dataset_builder(self.name, config, revision=self.options.revision)

    def _select_configs(self) -> Sequence[str | None]:
        """Return the requested config, or else those named after the requested languages, or the default."""
        import datasets

        if self.options.config or not self.options.languages:
            return [self.options.config]
        configs = datasets.get_dataset_config_names(self.name, self.options.revision)
        tags = {config: tag for config in configs if (tag := _infer_language(config))}
        if self.options.find_missing_languages(tags.values()):
            return [None]
        languages = self.options.language_tags
        matches = (name for language in languages for name in tags if matches_language(tags[name], language))
        return list(dict.fromkeys(matches))

    def _read_rows(self, listing: _Listing, split: str | None) -> Iterator[Rows]:
        """Yield each table in the files of `split`."""
        name, options = self.name, self.options
        split = choose_split(listing.files, split, name)
        files = listing.files[split]
        corpus = infer_path_defaults(Path(name))["corpus"] if self._is_local else name
        defaults = {"corpus": corpus, "split": split, "language": _infer_language(listing.config)}
        # A remote root is hf://datasets/OWNER/NAME@COMMIT.
        root = name if self._is_local else "/".join(files[0].split("/")[:5])
        locate = self._build_locator(root)
        if indexes := [file for file in files if posixpath.basename(file) in _AUDIOFOLDER_INDEXES]:
            for index in indexes:
                yield self._read_index(index, defaults, self._build_locator(posixpath.dirname(index)))
        elif listing.format == "parquet":
            shards = [open_shard(file, options.streaming) for file in files]
            yield read_parquet_rows(name, shards, options, defaults, locate)
        elif listing.format in ("csv", "json"):
            # `datasets` would read the word "null" as a missing value, and merge rows at a stray quote.
            for file in files:
                yield self._read_index(file, defaults, locate)
        elif listing.format == "audiofolder":
            raise InputError(f"{name} has audio but no metadata file. Download it, and pass its directory.")
        else:
            dataset = self._load_as_dataset(listing, split)
            yield ArrowSource(name, options, dataset, defaults, locate).read_rows()

    def _build_locator(self, directory: str) -> Locator:
        if directory.startswith("hf://"):
            return build_hub_locator(directory, self.options.streaming)
        return build_audio_locator(self.options, Path(directory))

    def _read_index(self, index: str, defaults: dict[str, str], locate: Locator) -> Rows:
        options = self.options
        if index.endswith(".parquet"):
            return read_parquet_rows(index, [open_shard(index, options.streaming)], options, defaults, locate)
        if index.startswith("hf://"):
            table = read_manifest_table(HubFile(index).download(), options)
            return build_manifest_rows(table, options, defaults, locate)
        return build_manifest_rows(read_manifest_table(Path(index), options), options, defaults)

    def _load_as_dataset(self, listing: _Listing, split: str) -> Any:
        """Return `split` as a `datasets` object, for Arrow, WebDataset and other formats."""
        import datasets

        builder = self._load_builder(listing.config)
        if listing.format == "webdataset":
            # Encoding an Audio cell requires torchcodec, and encoding a binary cell does not.
            features = builder.as_streaming_dataset(split=split).features
            audio_columns = [name for name in features if isinstance(features[name], datasets.Audio)]
            binary_features = dict.fromkeys(audio_columns, datasets.Value("binary"))
            builder.info.features = datasets.Features({**features, **binary_features})
        if self.options.streaming:
            return builder.as_streaming_dataset(split=split)
        builder.download_and_prepare()
        return builder.as_dataset(split=split)


def _infer_language(config: str) -> str:
    """Return the language that `config` is named after, or "". Three letters, as in "all", are ambiguous."""
    try:
        return "" if len(config) == 3 else canonicalize_language(config)
    except InputError:
        return ""
