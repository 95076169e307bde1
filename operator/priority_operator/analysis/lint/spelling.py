"""Mistakes that show within one manifest: wrong keys, wrong levels and wrong values."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect

from priority_operator.analysis.inputs.documents import QUOTED_LENGTH, Map, RepeatedKey, Unreadable
from priority_operator.analysis.inputs.manifests import Path, version_and_kind, without_nulls
from priority_operator.model.store import Kind
from priority_operator.model.unmodelled import KNOWN_SPEC_FIELDS
from priority_operator.model.view import CLASSES
from priority_operator.policy.fields import ClassName, explained
from priority_operator.policy.resources import (
    EvictionSpec,
    PrioritySpec,
)

_CLASS_FIELDS = ("value", "globalDefault", "description", "preemptionPolicy")
_OBJECT_FIELDS = ("apiVersion", "kind", "metadata")
_POD_FIELDS = ("priorityClassName", "preemptionPolicy", "priority")
_PREEMPTION_POLICIES = ("Never", "PreemptLowerPriority")
_FLAGS = ("true", "false")
_INDENTED_FIELD = re.compile(r"^\s*(globalDefault|preemptionPolicy|value)\s*:\s*\S+\s*$", re.M)
_PATH_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
_MOST_POLICY_ERRORS = 50  # reported for one policy; finding each takes a new pass over it
_SIMILARITY = 0.8  # from which a word is taken for a misspelling: about one wrong letter in five
_UNINDENT = "move it to the top level, in line with `kind`"


class Mistake(NamedTuple):
    rule: str
    line: int
    message: str
    fix: str


def syntax_mistake(error: Unreadable) -> Mistake:
    if isinstance(error, RepeatedKey):
        return Mistake("repeated-key", error.line, str(error), error.fix)
    if error.text[:1].isspace() and (field := _INDENTED_FIELD.match(error.text)) and field[1] != "value":
        return Mistake(
            "misplaced-field", error.line, f"{field[1]} is indented under another field", _UNINDENT
        )
    return Mistake(
        "unreadable-file", error.line, str(error), "correct the file; render a Helm template first"
    )


def kind_mistakes(manifest: Map, known: Sequence[Kind]) -> Iterator[Mistake]:
    """An unrelated kind is none of our business, but a near miss of a known one would go unchecked."""
    version, name = version_and_kind(manifest)
    group, by_name = version.partition("/")[0], {kind.name: kind for kind in known}
    meant = None if name.endswith("List") else by_name.get(_closest(name, tuple(by_name)))
    is_ours = name == CLASSES.name or (name.endswith("Policy") and "priority" in group)
    if meant and ("." not in group or meant.api_version.startswith(f"{group}/") or is_ours):
        fix = f"write apiVersion: {meant.api_version} and kind: {meant.name}"
        written = (
            f"{name[:QUOTED_LENGTH]} in {version[:QUOTED_LENGTH]}"
            if "apiVersion" in manifest
            else f"{name[:QUOTED_LENGTH]} without an apiVersion"
        )
        yield Mistake("invalid-value", manifest.line, f"there is no kind {written}", fix)
    elif missing := [key for key in ("apiVersion", "kind") if not manifest.get(key)]:
        yield Mistake("invalid-value", manifest.line, f"the object has no {missing[0]}", "add it")


def class_mistakes(manifest: Map) -> Iterator[Mistake]:
    for key in manifest.keys() - {*_OBJECT_FIELDS, *_CLASS_FIELDS}:
        if key == "spec":
            yield Mistake(
                "misplaced-field",
                manifest.line_of(key),
                "a PriorityClass has no spec",
                "move its fields up a level",
            )
        else:
            yield unknown(manifest, key, (*_OBJECT_FIELDS, *_CLASS_FIELDS))
    for parent in ("metadata", "description"):
        for key in manifest.child(parent).keys() & set(_CLASS_FIELDS):
            yield Mistake(
                "misplaced-field",
                manifest.child(parent).line_of(key),
                f"{key} is indented under {parent}",
                _UNINDENT,
            )
    description = manifest.get("description")
    if (
        isinstance(description, str)
        and "\n" in description
        and (field := _INDENTED_FIELD.search(description))
    ):
        line = manifest.line_of("description") + 1 + description.count("\n", 0, field.start(1))
        yield Mistake(
            "misplaced-field",
            line,
            f"{field[1]} is part of the description's text, and has no effect",
            _UNINDENT,
        )
    elif not isinstance(description, str | Map | None):
        yield invalid(manifest, "description", "text", "put it in quotes")
    yield from _name_mistakes(manifest.child("metadata"), "name")
    yield from _number_mistakes(manifest, "value")
    if not isinstance(flag := manifest.get("globalDefault"), bool | None):
        fix = "start a comment with #, not //" if "//" in str(flag) else "write true or false, without quotes"
        yield invalid(manifest, "globalDefault", "true or false", fix)
    yield from _preemption_policy_mistakes(manifest)


def _number_mistakes(manifest: Map, key: str) -> Iterator[Mistake]:
    value = manifest.get(key)
    if type(value) is int and not -(2**31) <= value < 2**31:
        yield invalid(manifest, key, "within 32 bits", "choose a value from -2147483648 to 1000000000")
    elif value is not None and type(value) is not int:
        digits = re.sub(r"[, ']", "", str(value))
        example = digits if re.fullmatch(r"-?[0-9]{1,10}", digits) else "1000"
        yield invalid(manifest, key, "a whole number", f"write digits alone, such as {example}")


def _name_mistakes(parent: Map, key: str) -> Iterator[Mistake]:
    name = parent.get(key)
    if not isinstance(name, str):
        yield invalid(parent, key, "text", "give a name, in quotes if it looks like a number or a yes")
    elif fix := _name_fix(name):
        yield invalid(parent, key, "a valid name", fix)


@lru_cache(maxsize=1024)
def _name_fix(name: str) -> str:
    try:
        msgspec.convert(name, ClassName)
    except msgspec.ValidationError as error:
        return explained(error)[1]
    return ""


def _preemption_policy_mistakes(parent: Map) -> Iterator[Mistake]:
    if (policy := parent.get("preemptionPolicy")) not in (None, *_PREEMPTION_POLICIES):
        meant = _closest(str(policy), _PREEMPTION_POLICIES) or " or ".join(_PREEMPTION_POLICIES)
        yield invalid(parent, "preemptionPolicy", "a preemption policy", f"write {meant}")


def maps_along(manifest: Map, path: Path) -> list[Map]:
    """From the manifest to the pod's spec. An empty one stands in for any that is missing."""
    maps = [manifest]
    value: Any = manifest
    for step in (*path, "spec"):
        value = value[step] if isinstance(step, int) else maps[-1].get(step)
        if not isinstance(value, list) or step == "spec":
            maps.append(value if isinstance(value, Map) else maps[-1].child(str(step)))
    return maps


def workload_mistakes(manifest: Map, path: Path) -> Iterator[Mistake]:
    *outside, spec = maps_along(manifest, path)
    outside += [each.child("metadata") for each in outside]
    for group in ("containers", "initContainers"):
        if isinstance(containers := spec.get(group), list):
            outside += [each for each in containers if isinstance(each, Map)]
    for parent in outside:
        for key in _POD_FIELDS:
            if key in parent:
                fix = f"move it to {'.'.join(map(str, (*path, 'spec', key)))}"
                yield Mistake("misplaced-field", parent.line_of(key), f"{key} is not in the pod's spec", fix)
    for key in spec.keys() - KNOWN_SPEC_FIELDS:
        if _closest(key, _POD_FIELDS):
            yield unknown(spec, key, _POD_FIELDS)
    if spec.get("priorityClassName") not in (None, ""):
        yield from _name_mistakes(spec, "priorityClassName")
    yield from _preemption_policy_mistakes(spec)
    yield from _number_mistakes(spec, "priority")


def policy_mistakes(manifest: Map, spec_type: type[PrioritySpec | EvictionSpec]) -> Iterator[Mistake]:
    """msgspec stops at the first error, so the offending field is taken out and the rest is tried again."""
    for key in manifest.keys() - {*_OBJECT_FIELDS, "spec", "status"}:
        yield unknown(manifest, key, (*_OBJECT_FIELDS, "spec"), otherwise="move it under spec, or remove it")
    yield from _name_mistakes(manifest.child("metadata"), "name")
    remaining, reported = {"spec": without_nulls(manifest.get("spec")) or {}}, list[str]()
    while remaining and len(reported) < _MOST_POLICY_ERRORS:
        try:
            msgspec.convert(remaining["spec"], spec_type)
            return
        except msgspec.ValidationError as error:
            path, fix = explained(error)
        steps = [name or int(index) for name, index in _PATH_STEP.findall(f".{path}")]
        line, value = _take_out(manifest, remaining, steps)
        if path not in reported:  # else it is only missing because we took it out
            message = f"{path} is not valid"
            if choices := _choices(spec_type, steps[1:]):
                message, fix = f"{path} is {_shown(value)}, which is not valid", _choose(value, choices)
            yield Mistake("invalid-policy", line, message, fix)
        reported.append(path)


def _choices(spec_type: type, steps: list[Any]) -> tuple[str, ...]:
    """The values that a field may have, if they are few."""
    kind: inspect.Type | None = inspect.type_info(spec_type)
    for step in steps:
        fields = kind.fields if isinstance(kind, inspect.StructType) else ()
        kind = next((each.type for each in fields if each.encode_name == step), None)
        while isinstance(kind, inspect.Metadata | inspect.UnionType):  # a union is a type or None
            kind = kind.type if isinstance(kind, inspect.Metadata) else kind.types[0]
    if isinstance(kind, inspect.LiteralType):
        return tuple(map(str, kind.values))
    return _FLAGS if isinstance(kind, inspect.BoolType) else ()


def _choose(value: Any, choices: tuple[str, ...]) -> str:
    if choices == _FLAGS:
        return "write true or false, without quotes"
    return f"write {_closest(str(value), choices) or ' or '.join(choices)}"


def _take_out(written: Any, remaining: Any, steps: list[Any]) -> tuple[int, Any]:
    """Removes the deepest field on the path from `remaining`, and returns its line and value."""
    line, parent, key = written.line, remaining, "spec"
    for step in steps:
        if isinstance(remaining, dict):
            if step not in remaining:
                break
            line, parent, key = written.line_of(step), remaining, step
        else:
            line = getattr(written[step], "line", line)
        written, remaining = written[step], remaining[step]
    return int(line), parent.pop(key)


def _shown(value: Any) -> str:
    return msgspec.json.encode(value).decode()[:QUOTED_LENGTH]


def invalid(parent: Map, key: str, wanted: str, fix: str) -> Mistake:
    shown = _shown(parent.get(key))
    return Mistake("invalid-value", parent.line_of(key), f"{key} is {shown}, which is not {wanted}", fix)


def unknown(parent: Map, key: str, known: tuple[str, ...], otherwise: str = "remove it") -> Mistake:
    meant = _closest(key, known)
    return Mistake(
        "unknown-field",
        parent.line_of(key),
        f"there is no field {key[:QUOTED_LENGTH]}",
        f"write {meant}" if meant else otherwise,
    )


@lru_cache(maxsize=1024)
def _closest(word: str, known: tuple[str, ...]) -> str:
    by_lower_case = {each.lower(): each for each in known}
    return next(
        (
            by_lower_case[each]
            for each in get_close_matches(word[:QUOTED_LENGTH].lower(), by_lower_case, 1, _SIMILARITY)
        ),
        "",
    )
