"""Rewriting the strings inside nested containers and dataclasses."""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any, cast


def map_strings[T](value: T, convert: Callable[[str], str], skipped_keys: Collection[str] = ()) -> T:
    """Return a copy of `value` with `convert` applied to each string in it.

    Mappings, lists, tuples and dataclasses are traversed. A mapping's keys are not converted, nor is a string
    or list under a key or field in `skipped_keys`. Any other object is shared with the copy.
    """

    def visit(node: Any) -> Any:
        if isinstance(node, str):
            return convert(node)
        if node is None or isinstance(node, int | float):  # A fast path for the most frequent leaves.
            return node
        if isinstance(node, Mapping):
            return {
                key: child if key in skipped_keys and not isinstance(child, Mapping) else visit(child)
                for key, child in node.items()
            }
        if hasattr(node, "_asdict"):
            return type(node)(**visit(node._asdict()))
        if isinstance(node, list | tuple):
            return type(node)(map(visit, node))
        if dataclasses.is_dataclass(node) and not isinstance(node, type):
            names = (field.name for field in dataclasses.fields(node) if field.init)
            return dataclasses.replace(node, **visit({name: getattr(node, name) for name in names}))
        return node

    return cast(T, visit(value))
