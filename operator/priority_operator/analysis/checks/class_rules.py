"""What is wrong with a set of classes, whether they come from files or from a cluster."""

from collections.abc import Iterator
from typing import NamedTuple

from priority_operator.model.objects import MANAGED_ANNOTATION, PriorityClass
from priority_operator.policy.classes import HIGHEST_USER_VALUE, class_errors

_FIXES = {
    "reserved-name": ("name", "choose a name that does not start with system-"),
    "value-too-high": ("value", f"choose a value of at most {HIGHEST_USER_VALUE}"),
}


class Breach(NamedTuple):
    rule: str
    field: str
    message: str
    fix: str


def class_breaches(checked: PriorityClass, default: PriorityClass | None) -> Iterator[Breach]:
    """`default` is the class that rightly is the global default."""
    for rule, message in class_errors(checked.name, checked.value).items():
        field, fix = _FIXES[rule]
        yield Breach(rule, field, message, fix)
    if checked.global_default and default and default.name != checked.name:
        message = f"{checked.name} is a global default, but so is {default.name}"
        yield Breach("second-default", "globalDefault", message, "set globalDefault to false on one of them")
    if checked.annotated and checked.preemption_policy != "Never":
        message = f"{checked.name} is annotated as managed, but the scheduler still preempts for it"
        fix = f"set preemptionPolicy to Never, or remove {MANAGED_ANNOTATION}"
        yield Breach("managed-not-never", "annotations", message, fix)
