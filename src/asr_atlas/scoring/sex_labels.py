"""The spellings of female and male in a dataset's sex column."""

import logging
from collections.abc import Iterable
from typing import Literal

from ..utils.errors import format_values

logger = logging.getLogger(__name__)

type Sex = Literal["female", "male", "unknown"]

_FEMALE = frozenset(
    "female female_feminine feminine woman f w mujer femenino dona femení muller mulher feminino emakumea "
    "emakumezkoa weiblich frau kadın kadin femeie feminin 女 女性".split()
)
_MALE = frozenset(
    "male male_masculine masculine man m h v hombre varón masculino home masculí homem gizona gizonezkoa "
    "männlich mann erkek bărbat masculin 男 男性".split()
)
_UNSTATED = frozenset(
    ["", *"unknown other none na n/a - transgender non-binary intersex do_not_wish_to_say".split()]
)


def parse_sex_labels(cells: Iterable[str], source: object) -> dict[str, Sex]:
    """Return the sex for each distinct value of `cells`. Warn of unrecognized values, naming `source`."""
    words = {cell: "_".join(cell.casefold().split()) for cell in set(cells)}
    female = _FEMALE
    # In a column that has H (hombre, homem) or V (varón), M is mujer or mulher.
    if {"h", "v"} & {*words.values()} and "f" not in words.values():
        female |= {"m"}
    recognized = _FEMALE | _MALE | _UNSTATED
    if unrecognized := sorted(cell for cell, word in words.items() if word not in recognized):
        logger.warning(
            "%s: sex %s counts as unknown; write female or male.", source, format_values(unrecognized)
        )
    return {
        cell: "female" if word in female else "male" if word in _MALE else "unknown"
        for cell, word in words.items()
    }
