"""Field types that the custom resources share. Their metadata becomes the CRDs' schema and CEL rules."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, ValidationError

from priority_operator.model.selectors import Requirement, Selector
from priority_operator.model.wire import Wire

GROUP = "priorityoperator.dev"
API_VERSION = f"{GROUP}/v1alpha1"

_SUBDOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_LABEL_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_FIXES: dict[str, str] = {}
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION_PART = r"([0-9]{1,6}(?:[.][0-9]+)?)(ms|s|m|h)"


def doc(description: str) -> Meta:
    return Meta(description=description)


def _text(pattern: str, max_length: int, fix: str) -> Meta:
    _FIXES[f"Expected `str` matching regex {f'^{pattern}$'!r}"] = fix
    return Meta(pattern=f"^{pattern}$", max_length=max_length, extra_json_schema={"fix": fix})


Duration = Annotated[
    str, _text(f"({_DURATION_PART})+", 32, "write a duration in h, m or s, such as 90s, 30m or 1h30m")
]
ClassName = Annotated[
    str, _text(_SUBDOMAIN, 253, "write a PriorityClass name: lower-case letters, digits, '-' and '.'")
]
LabelKey = Annotated[
    str, _text(f"({_SUBDOMAIN}/)?{_LABEL_WORD}", 317, "write a label key, such as tier or example.com/tier")
]
LabelValue = Annotated[
    str, _text(f"({_LABEL_WORD})?", 63, "write a label value: up to 63 letters, digits, '-', '_' and '.'")
]


def explained(error: ValidationError) -> tuple[str, str]:
    """The path of the field that msgspec objects to in a policy's spec, and what to do about it."""
    problem, _, place = str(error).partition(" - at `")
    path = "spec" + place.rpartition("$")[2].rstrip("`")
    if named := re.fullmatch(r"`(\w+)`: (.*)", problem):
        return f"{path}.{named[1]}", named[2]
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.S):
        return f"{path}.{unknown[1]}", "there is no such field; `kubectl explain` lists the fields"
    if problem.startswith("Invalid enum value"):
        return path, "write one of the values that `kubectl explain` lists, with the same capitals"
    return path, _FIXES.get(problem, problem[0].lower() + problem[1:])


def seconds(duration: str) -> float:
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(_DURATION_PART, duration))


@dataclass(frozen=True)
class Invariant:
    """A rule across fields, for the API server in CEL and for files and stored objects in Python."""

    field: str
    fix: str
    cel: str
    holds: Callable[[Any], bool]


class Strict(Wire, frozen=True, forbid_unknown_fields=True):
    """A field we do not know may be a protection we would miss, so it makes the policy unreadable."""

    invariants: ClassVar[tuple[Invariant, ...]] = ()

    def __post_init__(self) -> None:
        for invariant in self.invariants:
            if not invariant.holds(self):
                raise ValueError(f"`{invariant.field}`: {invariant.fix}")


class LabelRequirement(Strict, frozen=True):
    key: Annotated[LabelKey, doc("The label to test.")]
    operator: Annotated[Literal["In", "NotIn", "Exists", "DoesNotExist"], doc("How to test it.")]
    values: Annotated[tuple[LabelValue, ...], Meta(max_length=128), doc("The values for In and NotIn.")] = ()

    invariants = (
        Invariant(
            "values",
            "list values for In and NotIn, and none for Exists and DoesNotExist",
            "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
            lambda self: (self.operator in ("In", "NotIn")) == bool(self.values),
        ),
    )


class LabelSelector(Strict, frozen=True):
    match_labels: Annotated[
        dict[LabelKey, LabelValue], Meta(max_length=32), doc("Labels that must all be present.")
    ] = {}
    match_expressions: Annotated[
        tuple[LabelRequirement, ...], Meta(max_length=32), doc("Requirements that must all hold.")
    ] = ()

    def compiled(self) -> Selector:
        expressions = (Requirement(each.key, each.operator, each.values) for each in self.match_expressions)
        return Selector(self.match_labels, tuple(expressions))


class Condition(Wire, frozen=True):
    type: Annotated[str, doc("Always Ready.")]
    status: Annotated[Literal["True", "False", "Unknown"], doc("Whether the condition holds.")]
    reason: Annotated[str, doc("The cause, in one word.")]
    message: Annotated[str, doc("The cause, for people.")]
    last_transition_time: Annotated[datetime, Meta(tz=True), doc("When the status last changed.")]
    observed_generation: Annotated[int, doc("The generation that the condition describes.")] = 0


class Status(Wire, frozen=True):
    observed_generation: Annotated[int, doc("The generation that the operator has acted on.")] = 0
    conditions: Annotated[
        tuple[Condition, ...],
        Meta(extra_json_schema={"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}),
        doc("The Ready condition."),
    ] = ()
