"""Arrays over the templates in use, so that a question about pods is answered once per template."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from priority_operator.model.arrays import FIRST_SIZE, Ints, Mask, grown, next_size
from priority_operator.model.indexes import copies
from priority_operator.model.placement import PodTerm
from priority_operator.model.pods import Template
from priority_operator.model.selector_index import SelectorIndex
from priority_operator.model.units import UnitTable

# How many columns are remembered: as many as fit in so many cells together, within these bounds.
_CACHED_CELLS = 4_000_000
_FEWEST_COLUMNS = 32  # about what one decision reads
_MOST_COLUMNS = 2048
_MOST_TOUCHED = 1000  # namespaces whose change is noted before their templates are marked in one pass
_ANY_NAMESPACE = ""


class TemplateTable:
    def __init__(self) -> None:
        self.slots: dict[Template, int] = {}
        self.at: list[Template | None] = []
        # Running pods' anti-affinity: for each term and its pod's namespace, the templates that carry it.
        self.repellers: defaultdict[tuple[PodTerm, str], set[int]] = defaultdict(set)
        self._repeller_index = SelectorIndex[tuple[PodTerm, str]]()
        self.units = UnitTable()
        self.pods: Ints = np.zeros(FIRST_SIZE, np.int64)  # how many run
        self._unused: list[int] = []
        self._clock = 1  # counts changes, so that a column knows which of its cells are out of date
        self._namespace: Ints = np.zeros(FIRST_SIZE, np.int64)  # its hash
        self._touched: set[str] = set()  # namespaces that are yet to be marked as changed
        self._added_at: Ints = np.zeros(FIRST_SIZE, np.int64)
        self._changed_at: Ints = np.zeros(FIRST_SIZE, np.int64)
        self._columns: OrderedDict[Hashable, tuple[int, NDArray[Any]]] = OrderedDict()

    def __len__(self) -> int:
        return len(self._changed_at)

    def copy_from(self, other: TemplateTable) -> None:
        self.units.copy_from(other.units)
        self.slots, self.at, self._unused = other.slots.copy(), other.at.copy(), other._unused.copy()
        self.repellers.update(copies(other.repellers))
        self._repeller_index.copy_from(other._repeller_index)
        self.pods, self._namespace = other.pods.copy(), other._namespace.copy()
        self._clock, self._touched = other._clock, other._touched.copy()
        self._added_at, self._changed_at = other._added_at.copy(), other._changed_at.copy()
        self._columns.update((key, (at, values.copy())) for key, (at, values) in other._columns.items())

    def acquire(self, template: Template) -> int:
        slot = self.slots.get(template)
        if slot is None:
            if not self._unused:
                self._unused.append(len(self.at))
                self.at.append(None)
                if len(self.at) > len(self):
                    size = next_size(len(self))
                    self.pods = grown(self.pods, size)
                    self._namespace = grown(self._namespace, size)
                    self._added_at = grown(self._added_at, size)
                    self._changed_at = grown(self._changed_at, size)
            slot = self.slots[template] = self._unused.pop()
            self.at[slot] = template
            self._namespace[slot] = hash(template.namespace)
            for term in template.placement.anti_affinity:
                repeller = term, template.namespace
                if term.label_selector and repeller not in self.repellers:
                    self._repeller_index.add(_scope(*repeller), repeller, term.label_selector)
                self.repellers[repeller].add(slot)
            self.units.add(template.lifecycle)
            self._clock += 1
            self._added_at[slot] = self._changed_at[slot] = self._clock
        self.pods[slot] += 1
        return slot

    def release(self, template: Template) -> None:
        slot = self.slots[template]
        self.pods[slot] -= 1
        if not self.pods[slot]:
            self._unused.append(self.slots.pop(template))
            self.at[slot] = None
            for term in set(template.placement.anti_affinity):
                repeller = term, template.namespace
                self.repellers[repeller].discard(slot)
                if not self.repellers[repeller]:
                    del self.repellers[repeller]
                    if term.label_selector:
                        self._repeller_index.remove(_scope(*repeller), repeller)
            self.units.remove(template.lifecycle)

    def may_repel(self, template: Template) -> Iterator[tuple[PodTerm, str]]:
        """The keys of `repellers` that select this pod, and some that do not."""
        for scope in (template.namespace, _ANY_NAMESPACE) if self.repellers else ():
            yield from self._repeller_index.candidates(scope, template.labels)

    def touch(self, namespace: str | None = None) -> None:
        """Has the columns that are not intrinsic computed again, for one namespace or all."""
        self._clock += 1
        if namespace is None:
            self._changed_at[:] = self._clock
        else:
            self._touched.add(namespace)
            if len(self._touched) > _MOST_TOUCHED:
                self._mark_touched()

    def _mark_touched(self) -> None:
        if self._touched:
            self._changed_at[self._within(self._touched)] = self._clock
            self._touched.clear()

    def _within(self, namespaces: Iterable[str]) -> Mask:
        return np.isin(self._namespace, list(map(hash, namespaces)))

    def column(
        self,
        key: Hashable,
        value: Callable[[Template], Any],
        dtype: DTypeLike = bool,
        namespaces: Iterable[str] | None = None,
        *,
        intrinsic: bool = False,
    ) -> NDArray[Any]:
        """`value` for every template, computed only for the new and touched. Zero outside `namespaces`.

        An intrinsic value follows from the template alone.
        """
        computed_at, values = self._columns.pop(key, (0, np.zeros(0, dtype)))
        if computed_at != self._clock:
            self._mark_touched()
            values = grown(values, len(self))
            changed = (self._added_at if intrinsic else self._changed_at) > computed_at
            if namespaces is not None:
                values[changed] = 0
                changed &= self._within(namespaces)
            for slot in np.flatnonzero(changed[: len(self.at)]).tolist():
                if template := self.at[slot]:
                    values[slot] = value(template)
        self._columns[key] = (self._clock, values)
        if len(self._columns) > max(_FEWEST_COLUMNS, min(_MOST_COLUMNS, _CACHED_CELLS // len(self))):
            self._columns.popitem(last=False)
        return values

    @property
    def groups(self) -> Ints:
        """Each template's group, by its number in `units`."""
        return self._numbered("groups", lambda each: each.lifecycle.group.key if each.lifecycle.group else "")

    @property
    def jobs(self) -> Ints:
        return self._numbered("jobs", lambda each: each.lifecycle.job)

    def _numbered(self, name: str, key: Callable[[Template], str]) -> Ints:
        return self.column(name, lambda each: self.units.numbers.get(key(each), 0), np.int64, intrinsic=True)

    def in_namespace(self, namespace: str) -> Mask:
        return self.column(("namespace", namespace), bool, namespaces=(namespace,), intrinsic=True)

    def requests(self, resource: str) -> Ints:
        return self.column(
            ("requests", resource), lambda each: each.requests.get(resource, 0), np.int64, intrinsic=True
        )


def _scope(term: PodTerm, home: str) -> str:
    """The one namespace that a term can select pods in, if there is only one."""
    namespaces = term.namespaces or (home,)
    return _ANY_NAMESPACE if term.namespace_selector or len(namespaces) > 1 else namespaces[0]
