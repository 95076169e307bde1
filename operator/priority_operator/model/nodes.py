"""Nodes, and arrays over all of them. A node keeps its slot in every array while it or a pod on it exists."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from sys import intern
from typing import Any

import msgspec
import numpy as np

from priority_operator.model.arrays import FIRST_SIZE, Ints, Mask, grown, next_size
from priority_operator.model.indexes import copies
from priority_operator.model.placement import WHOLE_CLUSTER, Placement, Taint
from priority_operator.model.quantity import Quantity, all_millis, scheduler_units
from priority_operator.model.requests import Amounts
from priority_operator.model.selectors import NodeSelector, Requirement
from priority_operator.model.sized_cache import SizedCache
from priority_operator.model.wire import Labels, Named, Wire

CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")
_MEMO_ENTRIES = 2048  # each is about an array over the nodes
# For the nodes that pods' placements allow. It counts each mask, and the JSON of the placement that it keeps.
_PLACEMENT_CACHE_BYTES = 4 * 2**20


class Node(msgspec.Struct, frozen=True):
    name: str
    labels: Labels
    taints: tuple[Taint, ...]
    cordoned: bool
    allocatable: Amounts
    features: tuple[str, ...] = ()
    minor_version: int = 0  # of its kubelet: 34 for v1.34.3

    @property
    def key(self) -> str:
        return self.name


class _Spec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class _NodeInfo(Wire, frozen=True):
    kubelet_version: str = ""


class _Status(Wire, frozen=True):
    node_info: _NodeInfo = _NodeInfo()
    allocatable: dict[str, Quantity] = {}
    declared_features: tuple[str, ...] = ()


class _Node(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()


def read_node(json: bytes | msgspec.Raw) -> Node:
    wire = msgspec.json.decode(json, type=_Node)
    version = re.match(r"v1\.([0-9]{1,4})", wire.status.node_info.kubelet_version)
    return Node(
        intern(wire.name),
        {intern(key): intern(value) for key, value in wire.metadata.labels.items()},
        tuple(taint for taint in wire.spec.taints if taint.effect != "PreferNoSchedule"),
        wire.spec.unschedulable,
        scheduler_units(all_millis(wire.status.allocatable)),
        tuple(map(intern, wire.status.declared_features)),
        int(version[1]) if version else 0,
    )


class NodeTable:
    def __init__(self) -> None:
        self.slots: dict[str, int] = {}
        self.at: list[Node | None] = [None] * FIRST_SIZE
        # Only for resources that a node has offered, since pods can name any number of others.
        self.free: dict[str, Ints] = {}
        # What the running pods request of a resource, by slot. Their table sets this.
        self.requested: Callable[[str], Ints] | None = None
        self._unused = list(reversed(range(len(self.at))))
        self._occupants = [0] * len(self.at)
        self._memo: dict[Hashable, Any] = {}
        self._by_placement = SizedCache[Hashable, Mask](_PLACEMENT_CACHE_BYTES)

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
            for resource in new.allocatable.keys() - self.free.keys():
                self.free[resource] = -self.requested(resource) if self.requested else self.zeros()
            self.at[self.occupy(new.name, new.allocatable, 1)] = new
        if old:
            self.at[self.slots[old.name]] = new
            self.vacate(old.name, old.allocatable, -1)
        self._forget_all()

    def occupy(self, name: str, amounts: Amounts, sign: int = -1) -> int:
        """Takes a pod's requests from a node's free room, or with `sign` 1 adds the node's own amounts."""
        slot = self.slots.get(name)
        if slot is None:
            if not self._unused:
                self._grow()
            slot = self.slots[name] = self._unused.pop()
        self._occupants[slot] += 1
        self._add(slot, amounts, sign)
        return slot

    def vacate(self, name: str, amounts: Amounts, sign: int = 1) -> None:
        slot = self.slots[name]
        self._add(slot, amounts, sign)
        self._occupants[slot] -= 1
        if not self._occupants[slot]:
            self._unused.append(self.slots.pop(name))

    def _add(self, slot: int, amounts: Amounts, sign: int) -> None:
        for resource, free in self.free.items():
            if amount := amounts.get(resource):
                free[slot] += sign * amount

    def _grow(self) -> None:
        size, larger = len(self.at), next_size(len(self.at))
        self._unused = list(reversed(range(size, larger)))
        self.at += [None] * (larger - size)
        self._occupants += [0] * (larger - size)
        for resource, free in self.free.items():
            self.free[resource] = grown(free, larger)
        self._forget_all()

    def _forget_all(self) -> None:
        self._memo.clear()
        self._by_placement.clear()

    def memo[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Remembers something derived from the nodes alone, until one of them changes."""
        if key not in self._memo:
            if len(self._memo) >= _MEMO_ENTRIES:
                self._memo.clear()
            self._memo[key] = compute()
        value: T = self._memo[key]
        return value

    def allowed_by(self, placement: Placement, rule: str, compute: Callable[[], Mask]) -> Mask:
        """Like `memo`, in a cache of its own, so that tenants' placements push nothing else out."""
        known = self._by_placement.get((rule, placement))
        if known is None:
            return self._by_placement.keep((rule, placement), compute(), len(self) + placement.size)
        return known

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
        return self.present.astype(np.int64) if label == WHOLE_CLUSTER else self._values_of(label)[0]

    def has_label(self, label: str) -> bool:
        return label in self.memo("labels", lambda: {key for node in self.at if node for key in node.labels})

    def _values_of(self, label: str) -> tuple[Ints, dict[str | None, int]]:
        """Numbers a label's values: each node's number, and each value's."""
        if not self.has_label(label):  # pods can name any number of those, so they share one entry
            return self.memo("zeros", self.zeros), {None: 0}

        def compute() -> tuple[Ints, dict[str | None, int]]:
            codes, values = self.groups(("label", label), lambda node: node.labels.get(label))
            return codes, {value: number for number, value in enumerate(values)}

        return self.memo(("values", label), compute)

    def matching(self, requirements: tuple[Requirement, ...]) -> Mask:
        mask = self.present
        for each in requirements:
            mask = mask & self._meeting(each)
        return mask

    def _meeting(self, requirement: Requirement) -> Mask:
        codes, numbers = self._values_of(requirement.key)
        if requirement.operator in ("Gt", "Lt"):
            return np.fromiter(map(requirement.accepts, numbers), bool).take(codes)
        # Only the values that it names can fare otherwise than the rest, such as any host's name.
        accepted: Mask = np.full(len(numbers), requirement.operator in ("NotIn", "Exists"))
        named = [numbers[each] for each in requirement.values if each in numbers]
        accepted[named] = requirement.operator == "In"
        accepted[0] = requirement.accepts(None)
        return accepted[codes]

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
    def newest_kubelet(self) -> int:
        """Its minor version. The control plane is upgraded first, so it is at least as new."""
        return self.memo("version", lambda: max((each.minor_version for each in self.at if each), default=0))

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
