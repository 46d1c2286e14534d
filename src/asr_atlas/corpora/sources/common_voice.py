"""Common Voice releases as downloaded, extracted or not, with any version of their header."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import override

from asr_atlas.corpora.archives import extract_cached, extract_named_files, is_archive, read_first_member_name
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.declarations import get_corpora
from asr_atlas.corpora.fields import Rows
from asr_atlas.corpora.manifest import build_manifest_rows, read_manifest_table
from asr_atlas.corpora.options import DEFAULT_SPLIT, ReadOptions, choose_split
from asr_atlas.corpora.rows import build_clips
from asr_atlas.corpora.sources.base import DatasetSource, overlaps_languages
from asr_atlas.tables.columns import get_column_key
from asr_atlas.tables.readers import read_table
from asr_atlas.text.languages import canonicalize_language, get_base_language
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.paths import walk_files

CORPUS = "common-voice"

_SPLITS = ("test", "dev", "train", "validated", "invalidated", "other")
_DEFAULTS = {"corpus": CORPUS, "license": "CC0-1.0", "domain": "read speech"}
# Releases export either a variant's name or its code.
_VARIANTS = {
    "portuguese (portugal)": "pt-PT",
    "portuguese (brasil)": "pt-BR",
    "pt-pt": "pt-PT",
    "pt-br": "pt-BR",
}
# A region that is never requested, so that clips with no variant are counted as excluded.
_UNMARKED_VARIANT = "pt-001"
_HAN = re.compile("[\u3400-\u9fff\U00020000-\U000323af]")
_LATIN = re.compile("[a-zA-Z\u00c0-\u024f]")


class CommonVoiceSource(DatasetSource):
    """The release archive at `path`, or the directory of a locale, of a release or above a release.

    If European Portuguese is requested and no clip is marked as such, `load` raises InputError, or returns
    no clips if `allow_empty` is set.
    """

    def __init__(
        self, path: Path, options: ReadOptions, default_split: str | None = None, *, allow_empty: bool = False
    ) -> None:
        super().__init__(str(path), options)
        self._path, self._default_split, self._allow_empty = path, default_split, allow_empty

    @override
    def list_splits(self) -> list[str]:
        # Listing the files of an archive would read all of it.
        return list_locale_splits(self._select_locales()[0]) if self._path.is_dir() else []

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        find_indexes = self._find_indexes if self._path.is_dir() else self._extract_indexes
        indexes = find_indexes(split or self._default_split)
        return [clip for index, directory in indexes for clip in self._read_index(index, directory)]

    def _select_locales(self) -> list[Path]:
        locales, languages = find_locales(self._path), self.options.language_tags
        if len(locales) == 1 or not languages:
            return locales
        if missing := [tag for tag in languages if not any(_has_language(locale, tag) for locale in locales)]:
            names = format_values([locale.name for locale in locales], 20)
            message = f"{self.name} has no locale for {format_values(missing)}. It has {names}. Change "
            raise InputError(message, Option("language"), ".")
        return [locale for locale in locales if any(_has_language(locale, tag) for tag in languages)]

    def _find_indexes(self, split: str | None) -> Iterator[tuple[Path, Path]]:
        """Yield the index of `split` and the audio directory of each selected locale."""
        for locale in self._select_locales():
            name = choose_split(list_locale_splits(locale), split, locale)
            yield locale / f"{name}.tsv", self.options.audio_folder or locale / "clips"

    def _extract_indexes(self, split: str | None) -> Iterator[tuple[Path, Path]]:
        """Extract only the clips of `split`, in two passes, since their index may come after them."""
        name = f"{split or DEFAULT_SPLIT}.tsv"
        root = extract_cached(self._path, lambda member: member.rpartition("/")[2] == name, name)
        indexes = sorted(map(Path, walk_files(root)))
        if not indexes:
            raise InputError(f"{self.name} has no {name}. Give a full release, or set ", Option("split"), ".")
        for index in indexes:
            table = read_table(index, known_columns=["path", "sentence"], encoding=self.options.encoding)
            audio_root = extract_named_files(self._path, set(table.columns.get("path", [])))
            yield index, audio_root / index.parent.relative_to(root) / "clips"

    def _read_index(self, index: Path, audio_directory: Path) -> list[Clip]:
        options = replace(self.options, split=index.stem, audio_folder=audio_directory)
        # The first releases have no locale column.
        defaults = _DEFAULTS | {"split": index.stem, "language": _infer_language(index.parent)}
        rows = build_manifest_rows(read_manifest_table(index, options), options, defaults)
        languages = set(options.language_tags)
        variants = _read_variants(rows, languages)
        if variants is not None and "pt-PT" in languages and "pt-PT" not in variants:
            if self._allow_empty:
                return []
            raise InputError(
                f"{index} marks no clip as European Portuguese, and most of Common Voice's is Brazilian. "
                "Use a release from 13.0 on, which has a variant column, or ",
                Option("language", "pt"),
                ".",
            )
        if variants and any(variants):
            columns = {name: rows.columns[name] for name in rows.columns if get_column_key(name) != "locale"}
            columns["locale"] = [variant or _UNMARKED_VARIANT for variant in variants]
            rows = replace(rows, columns=columns)
        return list(map(_postprocess, build_clips(rows, options)))


def list_locale_splits(directory: Path) -> list[str]:
    """Return the splits in `directory`, or [] if it is not a Common Voice locale."""
    splits = [split for split in _SPLITS if (directory / f"{split}.tsv").is_file()]
    if not splits or not (directory / "clips").is_dir():
        return []
    # Users copy the layout for their own data, which must not get Common Voice's name and licence.
    with (directory / f"{splits[0]}.tsv").open("rb") as file:
        header = re.sub(rb"[\0 _-]", b"", file.read(4096).lower())
    return splits if b"upvotes" in header else []


def find_locales(directory: Path) -> list[Path]:
    """Return the locale directories at `directory`, which is a locale, a release or a release's parent."""
    for candidates in ([directory], directory.glob("*/"), directory.glob("cv-corpus-*/*/")):
        if locales := sorted(filter(list_locale_splits, candidates)):
            return locales
    return []


def is_release_archive(archive: Path) -> bool:
    """Return whether the first member of `archive` is named like a release."""
    return read_first_member_name(archive).lstrip("./").startswith("cv-corpus")


def find_language_copy(paths: Sequence[Path], language: str) -> Path | None:
    """Return the locale directory, or else the archive, at `paths` that may contain `language`."""
    locales = [locale for path in paths if path.is_dir() for locale in find_locales(path)]
    files = [file for path in paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
    archives = [file for file in files if is_archive(file) and file.is_file()]
    if not locales and not archives:
        layout = get_corpora()[CORPUS].layout
        raise InputError(f"{paths[0]} is not a copy of Common Voice, which is {layout}.")
    matches = [locale for locale in locales if _has_language(locale, language)]
    matches = matches or [archive for archive in archives if _may_contain(archive, language)]
    if len(matches) > 1:
        message = f"Both {matches[0]} and {matches[1]} may contain {language}. Give only one as "
        raise InputError(message, Option("copy"), ".")
    return matches[0] if matches else None


def strip_romanization(sentence: str) -> str:
    """Return a nan-tw `sentence` without the bracketed romanization at its end, which may nest brackets."""
    for bracket in re.finditer("[（(]", sentence):
        han, suffix = sentence[: bracket.start()].strip(), sentence[bracket.start() :].strip()
        if han and suffix.endswith(("）", ")")) and _LATIN.search(suffix) and not _HAN.search(suffix):
            return han
    return sentence


def _postprocess(clip: Clip) -> Clip:
    if get_base_language(clip.language) != "nan":
        return clip
    return replace(clip, text=strip_romanization(clip.text), text_language=clip.language)


def _infer_language(locale: Path) -> str:
    """Return the language in the clips' file names, or else in the name of the directory, or else ""."""
    clip = next((locale / "clips").glob("common_voice_*_*"), None)
    try:
        return canonicalize_language(clip.name.split("_")[2] if clip else locale.absolute().name)
    except InputError:
        return ""


def _has_language(locale: Path, language: str) -> bool:
    tag = _infer_language(locale)
    return bool(tag) and overlaps_languages(tag, [language])


def _may_contain(archive: Path, language: str) -> bool:
    """Return False if the name of `archive` states another locale, as Mozilla's file names do."""
    locale = re.search(r"(?:\d{4}-\d\d-\d\d|scripted)-([a-z]{2,3})\b", archive.name)
    return locale is None or locale[1] == get_base_language(language)


def _read_variants(rows: Rows, languages: set[str]) -> list[str | None] | None:
    """Return each row's variant of Portuguese, or None unless `languages` requests a variant of `rows`."""
    columns = {get_column_key(name): cells for name, cells in rows.columns.items()}
    locale = next(iter(columns.get("locale", ())), "") or rows.defaults["language"]
    if locale != "pt" or "pt" in languages or languages.isdisjoint(_VARIANTS.values()):
        return None
    return [_VARIANTS.get(cell.strip().lower()) for cell in columns.get("variant", ())]
