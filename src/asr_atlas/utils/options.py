"""Option definitions: the annotation that documents an option, and the parsing of its spellings.

An option is a class attribute annotated as `Annotated[TYPE, Flag(...)]`. The CLI generates its arguments from
these annotations, and `option_model.Options` validates them with pydantic. This module does not import
pydantic, which would add half to the run time of a small `asr-atlas score`.
"""

import inspect
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import UnionType
from typing import Annotated, Any, ClassVar, Union, get_args, get_origin

from .errors import InputError, Option, format_values

type OneOrMany[T] = T | Sequence[T]
type StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Flag:
    """The documentation and the spellings of an option.

    Attributes:
        help: The text for `--help` and for docstrings.
        metavar: The placeholder for the value in `--help`.
        aliases: Other names of the option.
        parse: Converts a given value to the annotated type. It must accept its own result.
        is_hidden: Whether the option has no command-line argument.
    """

    help: str
    metavar: str | None = None
    aliases: tuple[str, ...] = ()
    parse: Callable[[Any], Any] | None = None
    is_hidden: bool = False


@dataclass(frozen=True)
class OptionField:
    """An option, with the `title` of the group that declares it."""

    name: str
    title: str
    flag: Flag
    default: Any
    annotation: Any

    @property
    def is_repeatable(self) -> bool:
        """Whether the option takes several values."""
        return get_origin(self.annotation) is Sequence

    @property
    def value_type(self) -> Any:
        """The type of one value."""
        return get_args(self.annotation)[0] if self.is_repeatable else self.annotation

    @property
    def description(self) -> str:
        """The help text, followed by the default unless that is empty or a boolean."""
        has_default = self.default and self.value_type is not bool
        return f"{self.flag.help} (default: {self.default})" if has_default else self.flag.help

    def parse(self, value: Any) -> Any:
        """Return `value` in its canonical form. None, and False in place of a value, mean the default."""
        if value is None or (value is False and self.value_type is not bool):
            return self.default
        if value is True and self.value_type is not bool:
            raise InputError(Option(self.name), " is True, but it takes a value.")
        if self.flag.parse:
            try:
                value = self.flag.parse(value)
            except TypeError as error:
                raise InputError(Option(self.name), f" cannot be of type {type(value).__name__}.") from error
        if self.is_repeatable:
            return tuple(value) if isinstance(value, list | tuple) else (value,)
        return os.fspath(value) if self.value_type is str and isinstance(value, os.PathLike) else value


class OptionGroup:
    """Options that are parsed on construction. A group that must not import pydantic derives from this."""

    # The heading in `--help` of the options that the class declares.
    title: ClassVar[str]

    def __init__(self, **values: Any) -> None:
        vars(self).update(self.parse_values(values))

    @classmethod
    @cache
    def get_fields(cls) -> dict[str, OptionField]:
        """Return the options of this group and of its bases, by name. Those of the last base come first."""
        fields = {}
        for base in reversed(cls.__mro__):
            if not issubclass(base, OptionGroup):
                continue
            for name, annotation in inspect.get_annotations(base).items():
                if flags := [entry for entry in get_args(annotation) if isinstance(entry, Flag)]:
                    # pydantic moves the defaults out of a model's attributes.
                    model_fields = getattr(base, "model_fields", None)
                    default = model_fields[name].default if model_fields else getattr(base, name)
                    value_type = _strip_annotation(annotation)
                    fields[name] = OptionField(name, base.title, flags[0], default, value_type)
        return fields

    @classmethod
    def get_spellings(cls) -> dict[str, OptionField]:
        """Return the options by name and by each alias."""
        fields = cls.get_fields().values()
        return {name: field for field in fields for name in (field.name, *field.flag.aliases)}

    @classmethod
    def parse_values(cls, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return `values` parsed, under their canonical names. A key may be an alias or use hyphens."""
        spellings = cls.get_spellings()
        parsed: dict[str, Any] = {}
        for key, value in values.items():
            field = spellings.get(key.replace("-", "_"))
            if field is None:
                raise InputError(f"Unknown option {key!r}. Choose from {', '.join(sorted(spellings))}.")
            if field.name in parsed:
                raise InputError(Option(field.name), f" is given twice, the second time as {key!r}.")
            parsed[field.name] = field.parse(value)
        return parsed


def _strip_annotation(annotation: Any) -> Any:
    """Return the first type in `annotation`, without `Annotated` and `| None`."""
    if get_origin(annotation) not in (Annotated, Union, UnionType):
        return annotation
    return _strip_annotation(get_args(annotation)[0])


def filter_by_substring[T](
    entries: Collection[T], only: Sequence[str], get_name: Callable[[T], str]
) -> list[T]:
    """Return the `entries` whose name contains any string in `only`, or all if `only` is empty."""
    texts = [text.casefold() for text in only or [""]]
    matches = [entry for entry in entries if any(text in get_name(entry).casefold() for text in texts)]
    if not matches:
        raise InputError(Option("only"), f" matches none of {format_values([*map(get_name, entries)], 20)}.")
    return matches
