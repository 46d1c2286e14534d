"""Validation and conversion of the lists that a caller passes from Python."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from itertools import combinations
from typing import Any

import numpy as np

from ..utils.errors import InputError

# Per clip, a reference or a list of valid references.
type References = Sequence[str | Sequence[str]]

# The results of `str` for None, NaN and pandas' missing values.
_MISSING_VALUES = frozenset({"None", "nan", "<NA>", "NaT"})
# The methods that convert a column to a list in NumPy or pandas, in Arrow, and in polars.
_LIST_METHODS = ("tolist", "to_pylist", "to_list")


def to_list(name: str, values: Any) -> list[Any]:
    """Return a list, tuple, array, Series or dataset column as a list, in its order.

    Raises:
        InputError: The argument `name` is a string, a table or an unordered collection.
    """
    kind = type(values)
    # Iterating over a table yields its column names, its columns or its rows, depending on the library.
    is_record_array = getattr(getattr(values, "dtype", None), "names", None) is not None
    if hasattr(kind, "columns") or hasattr(kind, "column_names") or is_record_array:
        raise InputError(f'`{name}` is a table ({kind.__name__}). Give one column, as in {name}["text"].')
    if method := next((method for method in _LIST_METHODS if hasattr(kind, method)), None):
        values = getattr(values, method)()  # A zero-dimensional array becomes a scalar.
    if isinstance(values, str | bytes):
        raise InputError(f"`{name}` is a single string. Give a list with one value per clip.")
    if isinstance(values, Mapping | Set) or not isinstance(values, Iterable):
        raise InputError(f"`{name}` is {kind.__name__}. Give a list with one value per clip.")
    return list(values)


def validate_indexes(**arguments: object) -> None:
    """Raise `InputError` if two Series in `arguments` would pair differently by index and by position."""
    indexes: dict[str, Any] = {name: getattr(values, "index", None) for name, values in arguments.items()}
    series_indexes = [(name, index) for name, index in indexes.items() if hasattr(index, "equals")]
    for (name, index), (other_name, other) in combinations(series_indexes, 2):
        if index.equals(other):
            continue
        labels, other_labels = set(index), set(other)
        if labels == other_labels or any(isinstance(label, str) for label in labels & other_labels):
            raise InputError(
                f"`{name}` and `{other_name}` have index labels at different positions. To pair by label, "
                f"give {other_name}.reindex({name}.index); to pair by position, give {other_name}.tolist()."
            )


def to_column(name: str, values: Iterable[object], length: int) -> list[str]:
    """Return `length` labels as text. None and NaN become "". The string "nan", Taigi's tag, is kept."""
    labels = [value if isinstance(value, str) else _format_label(value) for value in to_list(name, values)]
    if len(labels) != length:
        raise InputError(
            f"`{name}` has {len(labels):,} values for {length:,} predictions. Give one for each."
        )
    return labels


def _format_label(value: object) -> str:
    if (text := str(value)) in _MISSING_VALUES:
        return ""
    # pandas turns an integer column into floats in each chunk that has a blank, and 1.0 is still speaker 1.
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return text


def to_pairs(references: Any, predictions: Any) -> tuple[list[str | Sequence[str]], list[str]]:
    """Return `references` and `predictions` as lists. Raise `InputError` unless they are pairs of texts."""
    reference_list, prediction_list = to_list("references", references), to_list("predictions", predictions)
    if not set(map(type, reference_list)) <= {str, list}:  # pandas stores a list of references as an array.
        reference_list = [texts.tolist() if hasattr(texts, "tolist") else texts for texts in reference_list]
    if len(reference_list) != len(prediction_list):
        raise InputError(
            f"There are {len(reference_list):,} references and {len(prediction_list):,} predictions. "
            'Give one prediction per reference, with "" for an empty one.'
        )
    remedy = "Give a string, or a list of one or more valid strings."
    _validate_texts("references", reference_list, _is_reference, remedy)
    remedy = 'Give a string, with "" for an empty one; decode token ids first.'
    _validate_texts("predictions", prediction_list, _is_text, remedy)
    validate_indexes(references=references, predictions=predictions)
    return reference_list, prediction_list


def _validate_texts(name: str, texts: list[Any], is_valid: Callable[[object], bool], remedy: str) -> None:
    if set(map(type, texts)) != {str}:  # A list of plain strings needs no Python loop.
        for row, text in enumerate(texts):
            if not is_valid(text):
                raise InputError(f"`{name}[{row}]` is {text!r:.60}. {remedy}")


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _is_reference(value: object) -> bool:
    return _is_text(value) or (isinstance(value, list | tuple) and bool(value) and all(map(_is_text, value)))
