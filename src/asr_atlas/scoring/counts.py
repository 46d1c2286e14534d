"""Error counts. Rates are derived from them, so that percentages are never averaged by accident."""

from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

type Unit = Literal["word", "char"]
UNITS: tuple[Unit, ...] = ("word", "char")

# One row per clip: substitutions, deletions, insertions, reference length.
type CountRows = NDArray[np.int32]
SUBSTITUTIONS, ERRORS, LENGTH = 0, slice(3), 3  # Column indices of `CountRows`.


@dataclass(frozen=True, slots=True)
class Counts:
    """The edits that turn references into predictions. `+` and `sum` pool them."""

    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    reference_length: int = 0

    @classmethod
    def from_rows(cls, rows: CountRows) -> Self:
        """Return the total of per-clip `rows`."""
        return cls(*rows.sum(axis=0, dtype=np.int64).tolist())

    @property
    def errors(self) -> int:
        """The sum of substitutions, deletions and insertions."""
        return self.substitutions + self.deletions + self.insertions

    @property
    def rate(self) -> float | None:
        """Errors per reference unit, or None if the references are empty."""
        return self.errors / self.reference_length if self.reference_length else None

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.substitutions + other.substitutions,
            self.deletions + other.deletions,
            self.insertions + other.insertions,
            self.reference_length + other.reference_length,
        )

    def __radd__(self, zero: Literal[0]) -> "Counts":
        # `sum` starts from 0.
        return self if zero == 0 else NotImplemented
