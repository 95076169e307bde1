"""Label selectors and node selectors."""

import operator
import re
from collections.abc import Mapping

from priority_operator.model import limits
from priority_operator.model.wire import Labels, Wire

_INTEGER = re.compile(r"[+-]?[0-9]{1,63}")  # a label value has at most 63 characters
_INT64 = range(-(2**63), 2**63)  # the scheduler compares no other numbers
_ORDERINGS = {"Gt": operator.gt, "Lt": operator.lt}


class Requirement(Wire, frozen=True):
    key: str
    operator: str = "In"
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value, or None for no such label, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        sides = (value or "", *self.values)
        if self.operator not in _ORDERINGS or len(sides) != 2 or not all(map(_INTEGER.fullmatch, sides)):
            return False
        numbers = [int(each) for each in sides]
        return all(each in _INT64 for each in numbers) and bool(_ORDERINGS[self.operator](*numbers))


class Selector(Wire, frozen=True):
    match_labels: Labels = {}
    match_expressions: tuple[Requirement, ...] = ()

    def __hash__(self) -> int:
        return hash((frozenset(self.match_labels.items()), self.match_expressions))

    @property
    def empty(self) -> bool:
        return not self.match_labels and not self.match_expressions

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        exact = (Requirement(key, "In", (value,)) for key, value in self.match_labels.items())
        return (*exact, *self.match_expressions)

    @property
    def too_large(self) -> bool:
        count = len(self.match_labels) + len(self.match_expressions)
        values = sum(len(each.values) for each in self.match_expressions)
        return count > limits.SELECTOR_REQUIREMENTS or values > limits.SELECTOR_VALUES

    def widened(self) -> Selector:
        """The first of its requirements that fit in the limits. It matches all that this one does."""
        kept: list[Requirement] = []
        values = 0
        for each in self.requirements:
            if len(kept) == limits.SELECTOR_REQUIREMENTS:
                break
            if values + len(each.values) <= limits.SELECTOR_VALUES:
                kept.append(each)
                values += len(each.values)
            elif each.operator == "In":
                kept.append(Requirement(each.key, "Exists"))
        return Selector(match_expressions=tuple(kept))

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.accepts(labels.get(requirement.key)) for requirement in self.match_expressions
        )

    def narrowed(self, keys: tuple[str, ...], labels: Mapping[str, str], operator: str = "In") -> Selector:
        """This selector with a pod's own values for `matchLabelKeys` added."""
        own = (Requirement(key, operator, (labels[key],)) for key in keys if key in labels)
        return Selector(self.match_labels, (*self.match_expressions, *own))


NO_LABELS_MATCH = Selector(match_expressions=(Requirement("", "In", ()),))


class NodeTerm(Wire, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


def only_node(name: str) -> NodeSelector:
    return NodeSelector((NodeTerm(match_fields=(Requirement("metadata.name", "In", (name,)),)),))
