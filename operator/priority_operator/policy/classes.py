"""The rules on PriorityClasses."""

from collections.abc import Iterable

from priority_operator.model.objects import PriorityClass

LOWEST_VALUE = -(2**31)  # a priority has 32 bits
HIGHEST_USER_VALUE = 1_000_000_000
SYSTEM_CLASSES = {"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}


def class_errors(name: str, value: int) -> dict[str, str]:
    """What is wrong with a class of this name and value, by rule."""
    if SYSTEM_CLASSES.get(name) == value:
        return {}
    found = {}
    if name.startswith("system-"):
        found["reserved-name"] = "the system- prefix is reserved for Kubernetes' own two classes"
    if value > HIGHEST_USER_VALUE:
        found["value-too-high"] = f"{value} is above {HIGHEST_USER_VALUE}, the highest value for a user class"
    return found


def defaults(classes: Iterable[PriorityClass]) -> list[PriorityClass]:
    """The global defaults, led by the one Kubernetes uses: the lowest value."""
    return sorted((each for each in classes if each.global_default), key=lambda each: (each.value, each.name))
