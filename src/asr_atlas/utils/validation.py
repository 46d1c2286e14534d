"""Reading TOML and validating it or JSON, with messages that name the file, the key and the value."""

import re
import reprlib
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .decoding import read_text_file
from .errors import InputError, Option

if TYPE_CHECKING:
    from pydantic import BaseModel
    from pydantic_core import ErrorDetails

_MAX_REPORTED_ERRORS = 3
# "data\test.csv" is valid TOML, and contains a tab.
_ESCAPE_IN_PATH = re.compile(r"(?<!\\)\\(?=[btnfr][a-z\d._-])")


def read_toml(path: Path) -> dict[str, Any]:
    """Return the content of a user's TOML file. Raises InputError for invalid syntax or a backslash path."""
    text = read_text_file(path)
    try:
        # Making such escapes invalid rejects them, except in comments and single-quoted strings.
        tomllib.loads(_ESCAPE_IN_PATH.sub(r"\\?", text))
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(f"{path} is nested too deeply. Correct it.") from None
    except tomllib.TOMLDecodeError as error:
        lines = text.split("\n")
        match = re.search(r"at line (\d+)", str(error))
        line_number = int(match[1]) if match else len(lines)
        if re.search(r'"[^"]*\\', lines[line_number - 1]):
            raise InputError(
                f"{path}, line {line_number}: between double quotes, a backslash starts an escape. "
                "Write a path with forward slashes, or between single quotes."
            ) from None
        raise InputError(f"{path} is not valid TOML: {error}. Correct it.") from None


def validate_model[T: BaseModel](
    model_class: type[T],
    values: Mapping[str, Any] | bytes,
    source: object,
    *,
    remedy: str = "",
    option_names: Collection[str] = (),
) -> T:
    """Return `values` as an instance of `model_class`, or raise InputError.

    Args:
        model_class: A pydantic model.
        values: The fields, or a JSON document that contains them.
        source: The start of the message, usually a path.
        remedy: The last sentence of the message.
        option_names: The fields that were given as options, and are named as such instead of by `source`.
    """
    from pydantic import ValidationError

    try:
        if isinstance(values, bytes):
            return model_class.model_validate_json(values)
        return model_class.model_validate(dict(values))
    except ValidationError as error:
        details = error.errors()
    if any(detail["loc"] == ("format_version",) and detail["type"] == "literal_error" for detail in details):
        raise InputError(f"{source}: its format is from a newer asr-atlas. Upgrade to open it.")
    for detail in details:
        if detail["loc"] and detail["loc"][0] in option_names:
            raise InputError(Option(str(detail["loc"][0])), f"{_describe_error(detail, model_class)}.")
    descriptions = [
        (_format_location(detail) + _describe_error(detail, model_class)).removeprefix(": ")
        for detail in details[:_MAX_REPORTED_ERRORS]
    ]
    raise InputError(f"{source}: {'; '.join(descriptions)}. {remedy}".rstrip())


def _format_location(detail: "ErrorDetails") -> str:
    return ", ".join(f"entry {key + 1}" if isinstance(key, int) else key for key in detail["loc"])


def _describe_error(detail: "ErrorDetails", model_class: "type[BaseModel]") -> str:
    """Return the text that follows the location of an error."""
    if detail["type"] == "extra_forbidden":
        if len(detail["loc"]) > 1:
            return ": there is no such key"
        return f": there is no such key (choose from {', '.join(model_class.model_fields)})"
    reason = detail["msg"].rstrip(".")
    if detail["type"] == "value_error":
        return f": {reason.removeprefix('Value error, ')}"
    reason = reason[0].lower() + reason[1:]
    if detail["type"] == "missing" or not detail["loc"]:
        return f": {reason}"
    return f" is {reprlib.repr(detail['input'])}: {reason}"
