"""Finds the PDBs over a pod without trying each one in its namespace."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from priority_operator.model.indexes import copies
from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Template

_Label = tuple[str, str] | None


class PdbIndex:
    def __init__(self) -> None:
        # Each is filed under one label that it requires, or under None.
        self._filed: defaultdict[tuple[str, _Label], dict[str, DisruptionBudget]] = defaultdict(dict)
        self._selected: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def copy_from(self, other: PdbIndex) -> None:
        self._filed.update(copies(other._filed))
        self._selected.update(copies(other._selected))

    def replace(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        if old:
            place, namespace = _place(old), old.metadata.namespace
            del self._filed[place][old.key]
            if not self._filed[place]:
                del self._filed[place]
            self._selected[namespace] -= _selected(old)
            if not self._selected[namespace]:
                del self._selected[namespace]
        if new:
            self._filed[_place(new)][new.key] = new
            self._selected[new.metadata.namespace].update(_selected(new))

    def over(self, template: Template) -> list[DisruptionBudget]:
        places = (self._filed.get((template.namespace, label)) for label in (None, *template.labels.items()))
        candidates = (pdb for filed in places if filed for pdb in filed.values())
        return sorted(
            (pdb for pdb in candidates if pdb.covers(template.namespace, template.labels)),
            key=lambda pdb: pdb.key,
        )

    def keys_over(self, template: Template) -> tuple[str, ...]:
        return tuple(pdb.key for pdb in self.over(template))

    def selected_labels(self, namespace: str) -> Iterable[str]:
        return self._selected.get(namespace, ())


def _place(pdb: DisruptionBudget) -> tuple[str, _Label]:
    required = pdb.spec.selector.match_labels if pdb.spec.selector else {}
    return pdb.metadata.namespace, max(required.items(), default=None)


def _selected(pdb: DisruptionBudget) -> Counter[str]:
    return Counter(each.key for each in (pdb.spec.selector.requirements if pdb.spec.selector else ()))
