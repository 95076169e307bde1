"""Finds the PDBs over a pod without trying each one in its namespace."""

from collections import Counter
from collections.abc import Collection
from itertools import islice

from priority_operator.model import limits
from priority_operator.model.indexes import copies
from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Template
from priority_operator.model.selector_index import SelectorIndex


class PdbIndex:
    def __init__(self) -> None:
        self._pdbs: dict[str, DisruptionBudget] = {}
        self._keys = SelectorIndex[str]()
        self._selected: dict[str, Counter[str]] = {}  # by namespace: how many selectors name each label

    def copy_from(self, other: PdbIndex) -> None:
        self._pdbs, self._selected = other._pdbs.copy(), copies(other._selected)
        self._keys.copy_from(other._keys)

    def replace(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        if old and old.spec.selector:
            namespace = old.metadata.namespace
            del self._pdbs[old.key]
            self._keys.remove(namespace, old.key)
            for each in old.spec.selector.requirements:
                selected = self._selected[namespace]
                selected[each.key] -= 1
                if not selected[each.key]:
                    del selected[each.key]
                if not selected:
                    del self._selected[namespace]
        if new and new.spec.selector:
            namespace = new.metadata.namespace
            self._pdbs[new.key] = new
            self._keys.add(namespace, new.key, new.spec.selector)
            if keys := [each.key for each in new.spec.selector.requirements]:
                self._selected.setdefault(namespace, Counter()).update(keys)

    def over(self, template: Template) -> list[DisruptionBudget]:
        """With too many PDBs to try, the pod counts as under several, so that no PDB is overlooked."""
        namespace, labels, keys = template.namespace, template.labels, self._candidates(template)
        if len(keys) > limits.PDBS_TRIED:
            return [self._pdbs[key] for key in keys[:2]]
        return [pdb for key in keys if (pdb := self._pdbs[key]).covers(namespace, labels)]

    def too_many_over(self, template: Template) -> bool:
        return len(self._candidates(template)) > limits.PDBS_TRIED

    def _candidates(self, template: Template) -> list[str]:
        return sorted(
            islice(self._keys.candidates(template.namespace, template.labels), limits.PDBS_TRIED + 1)
        )

    def keys_over(self, template: Template) -> tuple[str, ...]:
        return tuple(pdb.key for pdb in self.over(template))

    def selected_labels(self, namespace: str) -> Collection[str]:
        return self._selected.get(namespace, ())
