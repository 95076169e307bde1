"""Nodes, and arrays over all of them. A node keeps its slot in every array while it or a pod on it exists."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from sys import intern
from typing import Any

import msgspec
import numpy as np

from priority_operator.model.arrays import Ints, Mask, grown
from priority_operator.model.indexes import copies
from priority_operator.model.placement import Taint
from priority_operator.model.quantity import Quantity, all_millis, scheduler_units
from priority_operator.model.requests import Amounts
from priority_operator.model.selectors import NodeSelector, Requirement
from priority_operator.model.weak import weakly
from priority_operator.model.wire import Labels, Named, Wire

CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_MEMO_LIMIT = 2048


class Node(msgspec.Struct, frozen=True):
    name: str
    labels: Labels
    taints: tuple[Taint, ...]
    cordoned: bool
    allocatable: Amounts
    features: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return self.name


class _Spec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _Status(Wire, frozen=True):
    allocatable: dict[str, Quantity] = {}
    declared_features: tuple[str, ...] = ()


class _Node(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_node(json: bytes | msgspec.Raw) -> Node:
    wire = msgspec.json.decode(json, type=_Node)
    return Node(
        intern(wire.name),
        {intern(key): intern(value) for key, value in wire.metadata.labels.items()},
        tuple(taint for taint in wire.spec.taints if taint.effect != "PreferNoSchedule"),
        wire.spec.unschedulable,
        scheduler_units(all_millis(wire.status.allocatable)),
        tuple(map(intern, wire.status.declared_features)),
    )


class NodeTable:
    def __init__(self) -> None:
        self.slots: dict[str, int] = {}
        self.at: list[Node | None] = [None] * 8
        self.free: defaultdict[str, Ints] = defaultdict(weakly(self.zeros))
        self._unused = list(reversed(range(len(self.at))))
        self._occupants = [0] * len(self.at)
        self._memo: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.at)

    def copy_from(self, other: NodeTable) -> None:
        self.slots, self.at, self._memo = other.slots.copy(), other.at.copy(), other._memo.copy()
        self.free.update(copies(other.free))
        self._unused, self._occupants = other._unused.copy(), other._occupants.copy()

    def zeros(self) -> Ints:
        return np.zeros(len(self.at), np.int64)

    def name(self, slot: int) -> str:
        node = self.at[slot]
        return node.name if node else ""

    def replace(self, old: Node | None, new: Node | None) -> None:
        if new:
            self.at[self.occupy(new.name, new.allocatable, 1)] = new
        if old:
            self.at[self.slots[old.name]] = new
            self.vacate(old.name, old.allocatable, -1)
        self._memo.clear()

    def occupy(self, name: str, amounts: Amounts, sign: int = -1) -> int:
        slot = self.slots.get(name)
        if slot is None:
            if not self._unused:
                self._grow()
            slot = self.slots[name] = self._unused.pop()
        self._occupants[slot] += 1
        for resource, amount in amounts.items():
            self.free[resource][slot] += sign * amount
        return slot

    def vacate(self, name: str, amounts: Amounts, sign: int = 1) -> None:
        slot = self.slots[name]
        for resource, amount in amounts.items():
            self.free[resource][slot] += sign * amount
        self._occupants[slot] -= 1
        if not self._occupants[slot]:
            self._unused.append(self.slots.pop(name))

    def _grow(self) -> None:
        size, extra = len(self.at), len(self.at) // 4 + 8
        self._unused = list(reversed(range(size, size + extra)))
        self.at += [None] * extra
        self._occupants += [0] * extra
        for resource, free in self.free.items():
            self.free[resource] = grown(free, size + extra)
        self._memo.clear()

    def memo[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Remembers something derived from the nodes alone, until one of them changes."""
        if key not in self._memo:
            if len(self._memo) >= _MEMO_LIMIT:
                self._memo.clear()
            self._memo[key] = compute()
        value: T = self._memo[key]
        return value

    def forget(self, key: Hashable) -> None:
        self._memo.pop(key, None)

    def groups[T](self, key: Hashable, trait: Callable[[Node], T | None]) -> tuple[Ints, list[T | None]]:
        """Numbers the distinct values of a trait. Group 0 holds None and the empty slots."""

        def compute() -> tuple[Ints, list[T | None]]:
            numbers: dict[T | None, int] = {None: 0}
            codes = [numbers.setdefault(trait(node) if node else None, len(numbers)) for node in self.at]
            return np.array(codes), list(numbers)

        return self.memo(key, compute)

    def where[T](
        self, key: Hashable, trait: Callable[[Node], T | None], test: Callable[[T | None], bool]
    ) -> Mask:
        codes, values = self.groups(key, trait)
        return np.array([test(value) for value in values])[codes]

    def flagged(self, key: str, flag: Callable[[Node], bool]) -> Mask:
        return self.memo(("flag", key), lambda: self.where(key, flag, bool))

    @property
    def present(self) -> Mask:
        return self.flagged("present", lambda _: True)

    def domains(self, label: str) -> Ints:
        """Each node's topology domain for a label; 0 where it lacks the label."""
        return self.groups(("label", label), lambda node: node.labels.get(label))[0]

    def matching(self, requirements: tuple[Requirement, ...]) -> Mask:
        mask = self.present
        for each in requirements:
            mask = mask & self._meeting(each)
        return mask

    def _meeting(self, requirement: Requirement) -> Mask:
        label = requirement.key
        return self.where(("label", label), lambda node: node.labels.get(label), requirement.accepts)

    def named(self, names: tuple[str, ...]) -> Mask:
        mask = np.zeros(len(self), bool)
        mask[[self.slots[name] for name in names if name in self.slots]] = True
        return mask

    def selected(self, selector: NodeSelector) -> Mask:
        mask = np.zeros(len(self), bool)
        for term in selector.node_selector_terms:
            if term.match_expressions or term.match_fields:
                matched = self.matching(term.match_expressions)
                for each in term.match_fields:
                    named = self.named(each.values)
                    matched = matched & (named if each.operator == "In" else ~named)
                mask |= matched
        return mask

    @property
    def name_order(self) -> Ints:
        """Each slot's place by name: ties must not depend on the order in which nodes arrived."""
        names = range(len(self))
        return self.memo("order", lambda: np.argsort(sorted(names, key=self.name)))

    @property
    def average(self) -> dict[str, float]:
        """For each resource, the allocatable of an average node that has any."""

        def compute() -> dict[str, float]:
            amounts = defaultdict[str, list[int]](list)
            for node in filter(None, self.at):
                for resource, amount in node.allocatable.items():
                    amounts[resource].append(amount)
            return {resource: sum(each) / len(each) for resource, each in amounts.items()}

        return self.memo("average", compute)

    def share(self, requests: Amounts) -> float:
        """The largest share of an average node."""
        return max((requests.get(resource, 0) / mean for resource, mean in self.average.items()), default=0)
