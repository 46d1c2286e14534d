"""Conversion between simplified and traditional characters. The vocabulary is never converted."""

from functools import cache
from operator import add
from typing import Any

import numpy as np

from ..utils.errors import require_extra
from .characters import CharacterMap, get_code_points

# Big5 lists the characters in common use in Taiwan first, up to this code.
_LAST_COMMON_BIG5_CODE = b"\xc6\x7e"


@cache
def _load_converter(configuration: str) -> Any:
    with require_extra("chinese"):
        from opencc import OpenCC

    return OpenCC(configuration)


def _is_han(character: str) -> bool:
    return "\u3400" <= character <= "\u9fff" or character >= "\U00020000"


@cache
def to_simplified(character: str) -> str:
    """Return the simplified form of `character`."""
    return str(_load_converter("tw2s").convert(character)) if _is_han(character) else character


@cache
def to_traditional(character: str) -> str:
    """Return the traditional form of `character`, or itself if Taiwan also uses it, as with 后 and 里."""
    big5_code = character.encode("big5", "ignore")
    if not _is_han(character) or (big5_code and big5_code <= _LAST_COMMON_BIG5_CODE):
        return character
    return str(_load_converter("s2tw").convert(character))


def convert_text_to_traditional(text: str) -> str:
    """Return `text` in traditional characters, using the context of each ambiguous one."""
    return str(_load_converter("s2tw").convert(text.encode(errors="replace").decode()))


@CharacterMap
def _merge_ambiguous_forms(character: str) -> str:
    """Return the simplified form if several characters share it, as 髮 and 發 share 发, else `character`."""
    simplified = to_simplified(character)
    is_ambiguous = simplified != character and to_traditional(simplified) != to_traditional(character)
    return simplified if is_ambiguous else character


def reconcile_pairs(references: list[str], predictions: list[str]) -> tuple[list[str], list[str]]:
    """Return both sides with each ambiguous simplified character able to match its traditional forms.

    For example, 發 and 髮 become 发 in the pairs that contain 发. In other pairs they stay distinct.
    """
    references, predictions = references.copy(), predictions.copy()
    pairs = list(map(add, references, predictions))
    text = "".join(pairs)
    merged = _merge_ambiguous_forms(text)
    offsets = np.flatnonzero(get_code_points(text) != get_code_points(merged))
    pair_indices = np.searchsorted(np.cumsum(list(map(len, pairs))), offsets, "right")
    for offset, index in zip(offsets.tolist(), pair_indices.tolist(), strict=True):
        if merged[offset] in pairs[index] and references[index] != predictions[index]:
            references[index] = references[index].replace(text[offset], merged[offset])
            predictions[index] = predictions[index].replace(text[offset], merged[offset])
    return references, predictions
