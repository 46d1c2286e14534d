"""The options that determine how transcripts are scored.

Scoring modules are imported inside the functions, so that `--help` does not load NumPy.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from ..utils.errors import InputError, Option
from ..utils.options import Flag, OptionGroup

if TYPE_CHECKING:
    from .protocol import Protocol


def _parse_normalizer(value: Any) -> Any:
    """Load a FILE.py:NAME or MODULE:NAME `value`. This runs its code, so it must be from the local user."""
    from ..text.custom import load_normalizer

    return load_normalizer(value) if isinstance(value, str) and ":" in value else value


def _parse_levels(value: Any) -> Any:
    from .protocol import parse_levels

    if isinstance(value, str):
        return tuple(parse_levels(value))
    return tuple(value) if isinstance(value, list) else value


def _parse_seed(value: Any) -> int:
    if not str(value).isdecimal():
        raise InputError(Option("seed"), f" is {value!r}; it should be an integer of 0 or more.")
    return int(value)


Seed = Annotated[int, Flag("the random seed of samples and bootstrap intervals", parse=_parse_seed)]
AverageBy = Annotated[
    tuple[str, ...] | None,
    Flag(
        "language (the default), pooled, per-clip, or columns, outermost first: domain,corpus",
        "COLUMNS",
        parse=_parse_levels,
    ),
]


class MetricOptions(OptionGroup):
    """How the errors of one clip are counted. None keeps the choice of the benchmark or of the stored run."""

    title = "scoring"

    normalizer: Annotated[
        str | Callable[[str], str] | None,
        Flag(
            "fair (the default), none, whisper-basic, a paper's (iberian, camoes, ro-n3ws, taigi), or a "
            "custom one as FILE.py:NAME or MODULE:NAME, followed by +skip-empty for CAMÕES's protocol",
            "NAME",
            parse=_parse_normalizer,
        ),
    ] = None
    equivalences: Annotated[Path | None, Flag("more spellings that count as equal", "FILE", parse=Path)] = (
        None
    )
    unit: Annotated[
        Literal["word", "char"] | None,
        Flag("the unit of the error rate (default: char for unspaced scripts)"),
    ] = None

    def build_protocol(self, default: "Protocol | None" = None) -> "Protocol":
        """Return the `default` protocol with these options applied."""
        from .protocol import Protocol

        changes = {name: getattr(self, name) for name in MetricOptions.get_fields() if getattr(self, name)}
        return replace(default or Protocol(), **changes)


class ScoringOptions(MetricOptions):
    """How errors are counted, averaged and sliced."""

    average_by: AverageBy = None
    by: Annotated[Sequence[str], Flag("also score each value of this column", "COLUMN")] = ()
    seed: Seed = 0

    def build_protocol(self, default: "Protocol | None" = None) -> "Protocol":
        """Return `default` with these options applied. `average_by` also drops its expected groups."""
        protocol = super().build_protocol(default)
        return protocol if self.average_by is None else replace(protocol, levels=self.average_by, expected=())
