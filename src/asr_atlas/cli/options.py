"""Command-line arguments that are generated from option groups, and those that several commands share."""

import argparse
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, override

from asr_atlas.utils.errors import Option
from asr_atlas.utils.options import OptionField, OptionGroup


class _StoreOnce(argparse.Action):
    """Stores a value, and rejects a second, different one instead of replacing the first."""

    @override
    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        if (previous := getattr(namespace, self.dest, None)) not in (None, values):
            raise argparse.ArgumentError(self, f"takes one value, but got {previous!r} and {values!r}")
        setattr(namespace, self.dest, values)


def add_options(
    parser: argparse.ArgumentParser, group: type[OptionGroup], *names: str, store_once: bool = False
) -> None:
    """Add an argument to `parser` for each option of `group`, or for those in `names`.

    An argument that is not given is absent from the parsed namespace, so the default of `group` applies.
    With `store_once`, a second value for an option that takes one is an error.
    """
    get_section = cache(parser.add_argument_group)
    for field in group.get_fields().values():
        if not field.flag.is_hidden and (not names or field.name in names):
            flags = [Option(name).format_flag() for name in (field.name, *field.flag.aliases)]
            keywords = _get_keywords(field, store_once)
            get_section(field.title).add_argument(*flags, default=argparse.SUPPRESS, **keywords)


def _get_keywords(field: OptionField, store_once: bool) -> dict[str, Any]:
    """Return the keywords of `add_argument` for `field`."""
    if field.value_type is bool:
        return {"action": "store_true", "help": field.description}
    keywords: dict[str, Any] = {"metavar": field.flag.metavar, "help": field.description}
    if field.is_repeatable:
        keywords |= {"action": "append", "help": f"{field.description}; repeatable"}
    elif store_once:
        keywords["action"] = _StoreOnce
    if get_origin(field.value_type) is Literal:
        keywords["choices"] = get_args(field.value_type)
    elif field.value_type in (int, float, Path):
        keywords |= {"type": field.value_type, "metavar": field.flag.metavar or "N"}
    return keywords


def read_options[T: OptionGroup](arguments: argparse.Namespace, group: type[T]) -> T:
    """Return an instance of `group` with those of its options that `arguments` contains."""
    fields = group.get_fields()
    return group(**{name: value for name, value in vars(arguments).items() if name in fields})


def add_action(
    actions: Any, name: str, run: Callable[[argparse.Namespace], int], summary: str
) -> argparse.ArgumentParser:
    """Add a subcommand that calls `run` to the subparsers `actions`, and return its parser."""
    parser: argparse.ArgumentParser = actions.add_parser(name, help=summary, description=summary)
    parser.set_defaults(run=run)
    return parser


def add_output(parser: argparse.ArgumentParser) -> None:
    """Add the --out and --overwrite of a command that writes a dataset."""
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="rerun the command to resume")
    add_overwrite(parser, "the dataset in DIR")


def add_overwrite(parser: argparse.ArgumentParser, output: str = "the earlier output") -> None:
    """Add --overwrite to `parser`. `output` names what it replaces in this command."""
    description = f"replace {output}, and files that were edited or that asr-atlas did not write"
    parser.add_argument("--overwrite", action="store_true", help=description)
