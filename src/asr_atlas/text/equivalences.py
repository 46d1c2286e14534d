"""The user's groups of spellings that count as equal: reading their file, and applying them to texts."""

import csv
import hashlib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from ..utils.decoding import decode_text, read_bytes
from ..utils.errors import InputError, format_values
from .languages import get_base_language
from .readings import Choice, Parts, PreparedText, deduplicate, get_first_reading

logger = logging.getLogger(__name__)

# A normalized spelling, as words or, in a script without spaces, as characters.
type _Form = tuple[str, ...]
type _Group = frozenset[_Form]

# Part of the digest. Increment it when the same file would give other counts, so that stored ones expire.
_VERSION = 2
# Headers of columns that hold no spellings, in English and the languages that `fair` has rules for.
_ANNOTATION_NAMES = frozenset(
    "category type kind class note notes comment comments categoría categoria categorie kategoria kategorie "
    "kategori tipo tipus typ tip tür mota nota notas oharra notiz comentario comentari comentário kommentar "
    "类别 類別 备注 備註".split()
)
_COMMENT = re.compile(r"^\s*#.*|\s#\s.*")
_REMEDY = "Write those that are equal on one line, as in: okay = ok = o.k."


@dataclass(frozen=True)
class SpellingGroups:
    """The groups of equal spellings in a file, and their digest for the signature."""

    spellings: list[tuple[str, ...]] = field(compare=False)
    digest: str


def read_equivalences(path: Path, language: str) -> SpellingGroups:
    """Return the groups in the file at `path`. `language` narrows the detection of its encoding."""
    return _parse_groups(read_bytes(path), path, get_base_language(language))


@lru_cache(8)
def _parse_groups(data: bytes, path: Path, base_language: str) -> SpellingGroups:
    text = unicodedata.normalize("NFC", decode_text(data, path, base_language=base_language))
    equations: list[list[str]] = []
    table_rows: list[list[str]] = []
    for line_number, raw_line in enumerate(text.splitlines(), 1):
        line = _COMMENT.sub("", raw_line)
        if not line.strip(",; \t"):
            continue
        # "=" is tried first, because tabs may only align it.
        if cells := _split_line(line, "="):
            equations.append(cells)
        elif cells := _split_line(line, "\t;,"):
            table_rows.append(cells)
        else:
            raise InputError(
                f"{path}, line {line_number}: {line[:60]!r} does not hold two spellings. {_REMEDY} "
                "Start any other line with #."
            )
    rows = equations + _drop_annotations(path, table_rows)
    groups = sorted({tuple(sorted(set(filter(None, row)))) for row in rows})
    if not groups:
        raise InputError(f"{path} holds no spellings. {_REMEDY}")
    return SpellingGroups(groups, hashlib.sha256(repr((_VERSION, tuple(groups))).encode()).hexdigest()[:8])


def _split_line(line: str, separators: str) -> list[str]:
    """Return the cells of `line` under the first of `separators` that gives two spellings, or []."""
    for separator in separators:
        with suppress(csv.Error):
            (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
            if sum(bool(cell.strip()) for cell in cells) > 1:
                return list(map(str.strip, cells))
    return []


def _drop_annotations(path: Path, rows: list[list[str]]) -> list[list[str]]:
    """Return `rows` without their columns of categories or notes, and without a header that names one."""
    columns = list(zip_longest(*rows, fillvalue=""))
    max_count = len(columns) - 2  # At least two columns must remain as spellings.
    indices = {index for index, column in enumerate(columns) if column[0].lower() in _ANNOTATION_NAMES}
    if len(rows) > 1 and 0 < len(indices) <= max_count:
        logger.info("%s: the first row is a header.", path)
        rows = rows[1:]
    else:
        indices = {index for index in range(len(columns)) if _is_category_column(rows, index)}
    if len(indices) > max_count:
        return rows
    for index in sorted(indices):
        values = format_values(deduplicate(filter(None, columns[index])), 3)
        message = "%s: column %d (%s) was read as categories or notes. Separate spellings with = instead."
        logger.warning(message, path, index + 1, values)
    return [[cell for index, cell in enumerate(row) if index not in indices] for row in rows]


def _is_category_column(rows: list[list[str]], index: int) -> bool:
    """Return whether at least half of the cells in the column at `index` are categories.

    A category occurs in several rows. Unlike an abbreviation, it does not share its initial with its row.
    """
    rows = [row for row in rows if index < len(row) and row[index]]
    if not rows or any(sum(map(bool, row)) <= 2 for row in rows):
        return False
    counts = Counter(row[index] for row in rows)
    categories = set()
    for row in rows:
        initials = [cell[:1].lower() for cell in row]
        if counts[row[index]] > 1 and row[index] != "@" and initials.count(initials[index]) == 1:
            categories.add(row[index])
    return sum(counts[category] for category in categories) >= len(rows) / 2


class Equivalences:
    """Rewrites each spelling to the canonical one of its group, longest match first.

    Two spellings are equal only if one group has both. So a spelling in several groups becomes a `Choice`,
    which is resolved against the other transcript. Spellings that are equal to `@` are dropped.

    Args:
        groups: The spellings, as written.
        normalize: Converts spellings to the form of the texts.
        separator: The text between words.
    """

    def __init__(
        self, groups: SpellingGroups, normalize: Callable[[list[str]], list[str]], separator: str
    ) -> None:
        self._separator = separator
        spellings = [spelling for group in groups.spellings for spelling in group]
        forms = dict(zip(spellings, map(self._split_units, normalize(spellings)), strict=True)) | {"@": ()}
        self._groups_by_form = _index_groups(
            frozenset(forms[spelling] for spelling in group if forms[spelling] or spelling == "@")
            for group in groups.spellings
        )
        source_forms = list(filter(None, self._groups_by_form))
        self._replacements = {
            is_reference: {form: self._build_replacement(form, is_reference) for form in source_forms}
            for is_reference in (False, True)
        }
        self._first_units = {form[0] for form in source_forms}
        self._lengths = sorted(set(map(len, source_forms)), reverse=True)

    def apply(self, texts: list[str], is_reference: bool) -> list[PreparedText]:
        """Return `texts`, which are references if `is_reference`, with canonical spellings."""
        return [self._rewrite_text(text, self._replacements[is_reference]) for text in texts]

    def _split_units(self, text: str) -> _Form:
        return tuple(text.split() if self._separator else text.replace(" ", ""))

    def _build_replacement(self, form: _Form, is_reference: bool) -> str | Choice:
        """Return the canonical spelling of `form`, or a choice if its groups have different ones.

        A group's canonical spelling is the longest of those that are in no other group.
        """
        targets: set[_Form] = set()
        for group in self._groups_by_form[form]:
            # A canonical spelling that two groups shared would make all their spellings equal.
            exclusive = [member for member in group if len(self._groups_by_form[member]) == 1]
            if () in group:
                targets.add(())
            elif exclusive:
                targets.add(max(exclusive, key=lambda member: (len("".join(member)), -len(member), member)))
            else:
                # With no canonical spelling, the reference takes the one that the prediction has.
                targets |= group if is_reference else {form}
        if len(targets) == 1:
            return self._separator.join(targets.pop())
        return Choice(deduplicate(map(self._separator.join, [form, *sorted(targets)])))

    def _rewrite_text(self, text: str, replacements: Mapping[_Form, str | Choice]) -> PreparedText:
        units = self._split_units(text)
        if self._first_units.isdisjoint(units):
            return text
        parts: Parts = []
        index = 0
        while index < len(units):
            lengths = self._lengths if units[index] in self._first_units else ()
            candidates = (units[index : index + length] for length in lengths)
            form = next((form for form in candidates if form in replacements), None)
            parts.append(replacements[form] if form else units[index])
            index += len(form) if form else 1
        parts = list(filter(None, parts))
        return parts if Choice in map(type, parts) else get_first_reading(parts, self._separator)


def _index_groups(groups: Iterable[_Group]) -> dict[_Form, list[_Group]]:
    """Return the `groups` that contain each form, without those that are subsets of another."""
    groups_by_form: dict[_Form, list[_Group]] = {}
    for group in sorted(filter(None, groups), key=len, reverse=True):
        candidates = min((groups_by_form.get(form, []) for form in group), key=len)
        if not any(group <= other for other in candidates):
            for form in group:
                groups_by_form.setdefault(form, []).append(group)
    return groups_by_form
