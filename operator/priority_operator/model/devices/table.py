"""Which devices each node can reach, and which claims hold them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from priority_operator.model.devices.claims import Claim
from priority_operator.model.devices.resolved import Resolver
from priority_operator.model.devices.selection import Selections, Span
from priority_operator.model.devices.slices import BLOCKING_EFFECTS, DeviceClass, Restriction, Slice
from priority_operator.model.devices.taint_rules import TaintRule
from priority_operator.model.indexes import copies
from priority_operator.model.nodes import NodeTable

CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"  # with a class's name, an extended resource


class Part(NamedTuple):
    """One of the slices that a node can reach."""

    slice: Slice
    span: Span
    shift: int  # of its devices' bits among the node's
    pool_is_valid: bool  # the pool has all its slices, and no name twice
    restrictions: list[Restriction]  # its own, and those of DeviceTaintRules

    @property
    def bits(self) -> int:
        return self.slice.all_bits << self.shift


class NodeDevices(NamedTuple):
    parts: list[Part]


_NO_DEVICES = NodeDevices([])


class Layout(NamedTuple):
    """Good until a slice, a taint rule or a node changes."""

    nodes: dict[int, NodeDevices]  # by slot
    average: dict[str, float]  # by driver, the devices of an average node that has any of its own
    reachable_devices: int  # the sum over all nodes
    memo: dict[str, Any]  # for what the planner derives from it

    def on(self, slot: int) -> NodeDevices:
        return self.nodes.get(slot, _NO_DEVICES)


class DeviceTable:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self.selections = Selections()
        self.resolver = Resolver(self.selections, {})
        self.by_user: dict[str, dict[str, Claim]] = {}  # by the pod's UID
        self.served: dict[str, str] = {}  # the name of the class that serves each extended resource
        self._spans: dict[str, Span] = {}  # by the slice's key
        self._taint_rules: dict[str, TaintRule] = {}
        self._slices: dict[str, dict[str, Slice]] = {}  # by pool, as are the next two
        self._claims: dict[str, dict[str, Claim]] = {}
        self._holders: dict[str, dict[str, list[tuple[int, Claim]]]] = {}

    def copy_from(self, other: DeviceTable) -> None:
        self.selections, self.resolver = other.selections, other.resolver
        self.by_user, self.served = copies(other.by_user), other.served.copy()
        self._spans, self._taint_rules = other._spans.copy(), other._taint_rules.copy()
        self._slices, self._claims = copies(other._slices), copies(other._claims)
        self._holders = copies(other._holders)

    def slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        _refile(self._slices, old, [old.pool] if old else [], new, [new.pool] if new else [])
        for each in filter(None, (old, new)):
            self._holders.pop(each.pool, None)
        self._nodes.forget("devices")
        span = self._spans.pop(old.key) if old else None
        if new:
            devices = tuple(each.properties for each in new.devices)
            # A new taint or generation changes nothing that a selector can see.
            self._spans[new.key] = (
                span if span and span.devices == devices else self.selections.number(devices)
            )

    def taint_rule_changed(self, old: TaintRule | None, new: TaintRule | None) -> None:
        if old:
            self._taint_rules.pop(old.key, None)
        if new and new.spec.taint.effect in BLOCKING_EFFECTS:
            self._taint_rules[new.key] = new
        self._nodes.forget("devices")

    def claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        pools = [{pool for pool, _ in each.devices} if each else set() for each in (old, new)]
        _refile(self._claims, old, pools[0], new, pools[1])
        _refile(self.by_user, old, old.users if old else (), new, new.users if new else ())
        for pool in pools[0] | pools[1]:
            self._holders.pop(pool, None)

    def classes_changed(self, classes: Mapping[str, DeviceClass]) -> None:
        """Of several classes that name one resource, the newest serves it, and then the first by name."""
        self.resolver = self.resolver.with_classes(classes)
        by_name = [classes[name] for name in sorted(classes, reverse=True)]
        self.served = {CLASS_RESOURCE + name: name for name in classes} | {
            each.spec.extended_resource_name: each.key
            for each in sorted(by_name, key=lambda each: each.metadata.creation_timestamp or "")
            if each.spec.extended_resource_name
        }

    @property
    def layout(self) -> Layout:
        return self._nodes.memo("devices", self._lay_out)

    def _lay_out(self) -> Layout:
        nodes: dict[int, NodeDevices] = {}
        own = defaultdict[str, Counter[int]](Counter)
        rules = defaultdict[str | None, list[TaintRule]](list)  # by the pool that they name, if any
        for rule in self._taint_rules.values():
            rules[rule.spec.device_selector.pool].append(rule)
        for _, pool in sorted(self._slices.items()):
            newest = max(each.generation for each in pool.values())
            slices = [each for _, each in sorted(pool.items()) if each.generation == newest]
            names = [device.name for each in slices for device in each.devices]
            valid = len(slices) == slices[0].pool_size and len(names) == len(set(names))
            for each in (each for each in slices if each.devices):
                restrictions = each.restrictions + [
                    Restriction(bits, (rule.spec.taint,), rule.unmodelled)
                    for rule in (rules[None] + rules[each.pool_name] if self._taint_rules else ())
                    if (bits := rule.bits_in(each))
                ]
                for slot in self._reached_by(each):
                    parts = nodes.setdefault(slot, NodeDevices([])).parts
                    shift = parts[-1].shift + len(parts[-1].slice.devices) if parts else 0
                    parts.append(Part(each, self._spans[each.key], shift, valid, restrictions))
                    if each.node:
                        own[each.driver][slot] += len(each.devices)
        average = {driver: counts.total() / len(counts) for driver, counts in own.items()}
        reachable = sum(len(part.slice.devices) for node in nodes.values() for part in node.parts)
        return Layout(nodes, average, reachable, {})

    def _reached_by(self, each: Slice) -> list[int]:
        nodes = self._nodes
        if each.node:
            slot = nodes.slots.get(each.node)
            return [slot] if slot is not None and nodes.at[slot] else []
        return list(np.flatnonzero(nodes.selected(each.reach) if each.reach else nodes.present).tolist())

    def holders(self, of: Slice) -> list[tuple[int, Claim]]:
        """The claims on a slice's devices, each with the bits of those that it holds."""
        known = self._holders.setdefault(of.pool, {})
        if of.key not in known:
            known[of.key] = [
                (bits, claim)
                for claim in self._claims.get(of.pool, {}).values()
                if (bits := of.bits_of(claim.devices))
            ]
        return known[of.key]


def _refile(
    index: dict[str, dict[str, Any]], old: Any, old_places: Iterable[str], new: Any, new_places: Iterable[str]
) -> None:
    for place in set(old_places):
        del index[place][old.key]
        if not index[place]:
            del index[place]
    for place in new_places:
        index.setdefault(place, {})[new.key] = new
