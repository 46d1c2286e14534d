"""Declared corpora, loaded from their publisher, from a mirror or from the user's copy."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import override

from asr_atlas.corpora.archives import MemberFilter, extract_cached, extract_once, is_archive
from asr_atlas.corpora.clip import UNSPLIT, Clip
from asr_atlas.corpora.declarations import Corpus, find_corpus
from asr_atlas.corpora.options import ReadOptions, choose_split
from asr_atlas.corpora.readers.subset import CorpusSubset
from asr_atlas.corpora.sharing import CLOSED, set_sharing
from asr_atlas.corpora.sources import common_voice
from asr_atlas.corpora.sources.base import CorpusLocation, DatasetSource
from asr_atlas.corpora.sources.hub import HubSource
from asr_atlas.corpora.sources.local import LocalSource
from asr_atlas.text.languages import get_base_language, matches_language
from asr_atlas.utils.errors import AtlasError, InputError, Option, ServiceError, format_values
from asr_atlas.utils.paths import walk_files

VALIDATION_SPLITS = ("validation", "valid", "dev")
_NAMED_LOCATION = re.compile(r"(?P<corpus>\w[\w .-]*)=(?P<address>.+)", re.DOTALL)


class DeclaredSource(DatasetSource):
    """The declared `corpus`. `options.config` gives its code for a language that is not declared."""

    def __init__(
        self, corpus: Corpus, options: ReadOptions, locations: Sequence[CorpusLocation] = ()
    ) -> None:
        super().__init__(corpus.name, options)
        self.locations = {corpus.name: locations}
        self._corpus = corpus
        self._reader = _import_reader(corpus)

    @override
    def list_splits(self) -> list[str]:
        if self._corpus.splits or self._reader:
            return list(self._corpus.splits) or [UNSPLIT]
        # Without a declared layout, the user's copy defines the splits.
        paths = [location.path for location in self.locations[self.name] if not location.is_mirror]
        return LocalSource(paths[0], replace(self.options, config=None)).list_splits() if paths else []

    @override
    def list_languages(self) -> list[str]:
        return list(self._corpus.languages)

    @override
    def list_corpora(self) -> list[Corpus]:
        return [self._corpus]

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        clips = []
        for subset in self.list_subsets(split):
            if not (subset_clips := self.load_subset(subset)):
                language = f" in {subset.language}" if self.locations[self.name] else ""
                raise describe_missing_corpus(f"{self._corpus.title}{language}", self._corpus, self.name)
            clips += subset_clips
        return clips

    def list_subsets(self, split: str | None) -> list[CorpusSubset]:
        """Return a subset of `split` for each requested language."""
        corpus, declared = self._corpus, self.list_languages()
        if split in VALIDATION_SPLITS:
            split = next((name for name in corpus.splits if name in VALIDATION_SPLITS), split)
        if corpus.splits or self._reader:
            split = choose_split(self.list_splits(), split, corpus.title)
        requested = self.options.language_tags
        if self.options.config and len(requested) == 1:
            return [CorpusSubset(corpus, requested[0], self.options.config, split or "")]
        if not requested and len(declared) != 1:
            choices = f": {format_values(declared, 20)}" if declared else ""
            raise InputError(f"{corpus.title} has several languages{choices}. Set ", Option("language"), ".")
        subsets = []
        for language in requested or declared:
            codes = corpus.languages or {language: language}
            if not (tags := [tag for tag in codes if matches_language(tag, language)]):
                raise InputError(
                    f"{corpus.title} is declared in {format_values(declared, 20)}, not in {language!r}. "
                    "If it has that language, give the corpus's code for it as ",
                    Option("config"),
                    ".",
                )
            subsets += [CorpusSubset(corpus, tag, codes[tag], split or "") for tag in tags]
        return subsets

    def load_subset(self, subset: CorpusSubset) -> list[Clip]:
        """Return the clips of `subset`, or [] if neither a download nor the user's copy provides them."""
        corpus, locations = self._corpus, self.locations[self.name]
        options = replace(self.options, languages=(subset.language,), config=None)
        if not locations and not corpus.is_downloadable:
            return []
        if any(location.is_mirror for location in locations) and (not corpus.files or len(locations) > 1):
            raise InputError(Option("copy", corpus.name), ": download this copy first, and give its path.")
        if corpus.name == common_voice.CORPUS:
            path = common_voice.find_language_copy([location.path for location in locations], subset.language)
            if path is None:
                return []
            clips = common_voice.CommonVoiceSource(path, options, allow_empty=True).load(subset.split)
        elif self._reader and (locations or corpus.files):
            clips = self._reader.read_clips(self._fetch_files(subset))
        elif locations:
            clips = [clip for location in locations for clip in _load_copy(subset, location, options)]
        else:
            clips = _load_from_hub(subset, options)
        return apply_declaration(clips, corpus)

    def _fetch_files(self, subset: CorpusSubset) -> CorpusSubset:
        """Return `subset` with the directories and files that contain it, downloading them if necessary."""
        locations, urls = self.locations[self.name], subset.list_urls()
        is_needed = getattr(self._reader, "is_needed", None)
        member_filter, filter_key = (partial(is_needed, subset), subset.split) if is_needed else (None, "")
        if not locations or locations[0].is_mirror:
            if locations:
                urls = {suffix: f"{locations[0].address.rstrip('/')}/{suffix}" for suffix in urls}
            roots = [_download(self._corpus, url, member_filter, filter_key) for url in urls.values()]
            return replace(subset, roots=roots, source=f"The download of {self._corpus.title}")
        paths, suffixes = [location.path for location in locations], tuple(f"/{suffix}" for suffix in urls)
        files = (file for path in filter(Path.is_dir, paths) for file in walk_files(path))
        originals = [Path(file) for file in files if file.endswith(suffixes)]
        # The publisher's archives are more reliable than files that were extracted beside them.
        if any(map(is_archive, originals)):
            paths = [*originals, *filter(Path.is_file, paths)]
        extract = partial(extract_cached, member_filter=member_filter, filter_key=filter_key)
        roots = [extract(path) if is_archive(path) else path for path in paths]
        return replace(subset, roots=roots, source=" and ".join(location.address for location in locations))


class DeclaredHubSource(HubSource):
    """The Hub repository `name`, whose clips get the name and the terms of the declared `corpus`."""

    def __init__(self, name: str, options: ReadOptions, corpus: Corpus) -> None:
        if not options.languages and len(corpus.languages) == 1:
            options = replace(options, languages=tuple(corpus.languages))
        super().__init__(name, options)
        self._corpus = corpus

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        return apply_declaration(super().load(split), self._corpus)


def apply_declaration(clips: list[Clip], corpus: Corpus) -> list[Clip]:
    """Return `clips` with the name, the terms and the corrections of `corpus`, whatever their source."""
    if postprocess := getattr(_import_reader(corpus), "postprocess", None):
        clips = postprocess(clips)
    # A closed corpus from a user's benchmark file is not recognized by its name, so its rows are marked.
    needs_marker = corpus.closed and find_corpus(corpus.name) is None
    return [
        replace(
            clip,
            extra=set_sharing(clip.extra, CLOSED) if needs_marker else clip.extra,
            corpus=corpus.name,
            domain=clip.domain or corpus.domain,
            license=clip.license or corpus.license,
            text_language=clip.text_language or corpus.text_language,
        )
        for clip in clips
    ]


def describe_missing_corpus(subject: str, corpus: Corpus, name: str) -> InputError:
    """Return an error that says that `subject` is missing, and how to supply `corpus` under `name`."""
    return InputError(
        f"{subject} is missing. It comes from {corpus.origin}. If you have a copy, add ",
        Option("copy", f"{name}=PATH"),
        f", where PATH is {corpus.layout}.",
    )


def assign_locations(values: Sequence[str], corpora: Sequence[Corpus]) -> dict[str, list[CorpusLocation]]:
    """Return the locations of each of `corpora`, by name, from the `values` of the option `copy`.

    A value is CORPUS=ADDRESS, or a bare address if only one corpus needs a copy or its entries name them.
    """
    if values and not corpora:
        raise InputError(Option("copy"), " is for a benchmark, a named corpus or a manifest-only dataset.")
    locations: dict[str, list[CorpusLocation]] = {corpus.name: [] for corpus in corpora}
    for value in values:
        match = None if os.path.lexists(value) else _NAMED_LOCATION.fullmatch(value)
        location = CorpusLocation(match["address"] if match else value)
        if not location.is_mirror and not location.path.exists():
            raise InputError(Option("copy"), f": {location.address} does not exist. Check the path.")
        if not match:
            for name, inferred in _infer_locations(location, corpora).items():
                locations[name].append(inferred)
        elif corpus := next((corpus for corpus in corpora if corpus.has_name(match["corpus"])), None):
            locations[corpus.name].append(location)
        else:
            choices = format_values(locations, 20)
            raise InputError(Option("copy"), f" names {match['corpus']!r}. Choose from {choices}.")
    return locations


def _import_reader(corpus: Corpus) -> ModuleType | None:
    return import_module(f"asr_atlas.corpora.readers.{corpus.reader}") if corpus.reader else None


def _infer_locations(location: CorpusLocation, corpora: Sequence[Corpus]) -> dict[str, CorpusLocation]:
    """Return a location, by corpus name, for each of `corpora` that the unnamed `location` supplies."""
    entries = sorted(location.path.iterdir()) if len(corpora) > 1 and location.path.is_dir() else []
    # A manifest overrides the directory of the same name, which contains its audio.
    named_entries = {
        corpus.name: CorpusLocation(str(entry))
        for entry in sorted(entries, key=Path.is_file)
        for corpus in corpora
        if corpus.has_name(entry.name.partition(".")[0])
    }
    if named_entries:
        return named_entries
    candidates = [corpus for corpus in corpora if not corpus.is_downloadable] or corpora
    if len(candidates) == 1:
        return {candidates[0].name: location}
    if location.path.is_file() and all(corpus.closed for corpus in candidates):
        return {corpus.name: replace(location, is_shared=True) for corpus in candidates}
    raise InputError(
        Option("copy", location.address),
        " does not say which corpus it is. Write CORPUS=PATH, or give a directory with an entry named after "
        f"each corpus: {format_values([corpus.name for corpus in candidates], 20)}.",
    )


def _load_from_hub(subset: CorpusSubset, options: ReadOptions) -> list[Clip]:
    corpus = subset.corpus
    split = "validation" if subset.split in VALIDATION_SPLITS else subset.split
    options = replace(options, config=subset.code or None, revision=options.revision or corpus.revision)
    try:
        return HubSource(corpus.hub_id, options).load(split)
    except AtlasError as error:
        error_class = ServiceError if isinstance(error, ServiceError) else InputError
        option = Option("copy", f"{corpus.name}=PATH")
        raise error_class(error, "\nOr add ", option, f", where PATH is {corpus.layout}.") from error


def _load_copy(subset: CorpusSubset, location: CorpusLocation, options: ReadOptions) -> list[Clip]:
    """Load a copy in any local layout. If it contains several corpora, keep only that of `subset`."""
    if location.is_shared:
        options = replace(options, languages=(get_base_language(subset.language),))
    clips = LocalSource(location.path, options).load(subset.split or None)
    names = {clip.corpus for clip in clips}
    if not location.is_shared and len(names) == 1:
        return clips
    matching_names = set(filter(subset.corpus.has_name, names))
    return [replace(clip, language=subset.language) for clip in clips if clip.corpus in matching_names]


def _download(corpus: Corpus, url: str, member_filter: MemberFilter | None, filter_key: str) -> Path:
    """Return the file at `url`, or for an archive the directory of its extracted members."""
    from asr_atlas.corpora.download import download_file, get_download_path

    checksum = next((value for suffix, value in corpus.checksums.items() if url.endswith(f"/{suffix}")), None)
    if not is_archive(url):
        return download_file(url, checksum)
    try:
        directory = extract_once(f"{url} {filter_key}", partial(download_file, url, checksum), member_filter)
    except InputError:
        # A corrupt archive would otherwise be reused from the cache.
        get_download_path(url).unlink(missing_ok=True)
        raise
    # An archive that was extracted whole is not needed for another split.
    if member_filter is None:
        get_download_path(url).unlink(missing_ok=True)
    return directory
