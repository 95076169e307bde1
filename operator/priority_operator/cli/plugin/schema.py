"""Holds a manifest to the API's own schema, as the Kubernetes client library has it."""

import importlib
from collections.abc import Iterator
from functools import cache
from typing import Any

from priority_operator.analysis.inputs.documents import Map
from priority_operator.analysis.lint.spelling import Mistake, invalid, unknown

_SCALARS: dict[str, tuple[type, str]] = {
    "str": (str, "text"),
    "int": (int, "a whole number"),
    "bool": (bool, "true or false"),
}


@cache
def fields_of(model: str) -> dict[str, str]:
    """Each field's type, such as `List[V1Container]`. Empty where there is no such model."""
    found = getattr(importlib.import_module("kubernetes.client"), model, None)
    return {found.attribute_map[name]: type for name, type in found.openapi_types.items()} if found else {}


def schema_mistakes(manifest: Map, model: str) -> Iterator[Mistake]:
    fields = fields_of(model)
    for key, value in manifest.items() if fields else ():
        if key not in fields:
            yield unknown(manifest, key, tuple(fields))
        elif key != "status":
            yield from _value_mistakes(manifest, key, value, fields[key])


def _value_mistakes(parent: Map, key: str, value: Any, wanted: str) -> Iterator[Mistake]:
    if value is None:
        return
    if wanted.startswith("List["):
        if not isinstance(value, list):
            yield invalid(parent, key, "a list", "start each item with a dash")
            return
        for each in value:
            yield from _value_mistakes(parent, key, each, wanted[5:-1])
    elif wanted in _SCALARS:
        # The library calls a quantity text, but a number will do.
        if type(value) is not _SCALARS[wanted][0] and not (wanted == "str" and type(value) in (int, float)):
            yield invalid(parent, key, _SCALARS[wanted][1], "check its quotes")
    elif wanted.startswith("Dict[") or fields_of(wanted):
        if isinstance(value, Map):
            yield from schema_mistakes(value, wanted)
        else:
            yield invalid(parent, key, "a mapping", "check its indentation")
