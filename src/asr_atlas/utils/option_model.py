"""The pydantic base class of option groups."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError, Option
from .options import OptionGroup


class Options(BaseModel, OptionGroup):
    """Immutable, validated options. The constructor raises `InputError` for a bad name or value."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**self.parse_values(values))
        except ValidationError as error:
            details = error.errors()[0]
            cause = details.get("ctx", {}).get("error")
            if isinstance(cause, InputError):
                raise cause from None
            reason = details["msg"].replace("Input should", "it should")
            raise InputError(Option(str(details["loc"][0])), f" is {details['input']!r}; {reason}.") from None

    @classmethod
    def from_table(cls, table: Mapping[str, Any], source: str) -> Self:
        """Return the options in `table`, a part of a file. An error names `source` and the key."""
        try:
            return cls(**table)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None

    def get_given(self, group: type[OptionGroup] | None = None) -> dict[str, Any]:
        """Return the explicitly given values, even if equal to the default, of `group` or of all options."""
        return {
            name: getattr(self, name)
            for name in (group or self).get_fields()
            if name in self.model_fields_set
        }

    def extract[T: OptionGroup](self, group: type[T]) -> T:
        """Return an instance of `group` with the given values of the options that it shares."""
        return group(**self.get_given(group))

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""
        return type(self)(**self.get_given() | changes)
