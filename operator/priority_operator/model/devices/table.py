"""Which devices each node can reach, and which claims hold them."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from priority_operator.model.devices.claims import Claim
from priority_operator.model.devices.slices import DeviceClass, Slice
from priority_operator.model.indexes import copies
from priority_operator.model.nodes import NodeTable

CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"  # with a class's name, an extended resource


class Part(NamedTuple):
    slice: Slice
    shift: int  # of its devices' bits among the node's
    settled: bool  # its pool has all its slices, and no name twice

    @property
    def bits(self) -> int:
        return (1 << len(self.slice.devices)) - 1 << self.shift


class NodeDevices(NamedTuple):
    parts: list[Part]
    memo: dict[Hashable, Any]


_NO_DEVICES = NodeDevices([], {})


class Layout(NamedTuple):
    """Good until a slice or a node changes."""

    nodes: dict[int, NodeDevices]  # by slot
    average: dict[str, float]  # by driver, the devices of an average node that has any of its own

    def on(self, slot: int) -> NodeDevices:
        return self.nodes.get(slot, _NO_DEVICES)


class DeviceTable:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self.by_user: dict[str, dict[str, Claim]] = {}  # by the pod's UID
        self.served: dict[str, str] = {}  # the name of the class that serves each extended resource
        self._slices: dict[str, dict[str, Slice]] = {}  # by pool, as are the next two
        self._claims: dict[str, dict[str, Claim]] = {}
        self._holders: dict[str, dict[str, list[tuple[int, Claim]]]] = {}

    def copy_from(self, other: DeviceTable) -> None:
        self.by_user, self.served = copies(other.by_user), other.served.copy()
        self._slices, self._claims = copies(other._slices), copies(other._claims)
        self._holders = copies(other._holders)

    def slice_changed(self, old: Slice | None, new: Slice | None) -> None:
        _refile(self._slices, old, [old.pool] if old else [], new, [new.pool] if new else [])
        for each in filter(None, (old, new)):
            self._holders.pop(each.pool, None)
        self._nodes.forget("devices")

    def claim_changed(self, old: Claim | None, new: Claim | None) -> None:
        pools = [{pool for pool, _ in each.devices} if each else set() for each in (old, new)]
        _refile(self._claims, old, pools[0], new, pools[1])
        _refile(self.by_user, old, old.users if old else (), new, new.users if new else ())
        for pool in pools[0] | pools[1]:
            self._holders.pop(pool, None)

    def classes_changed(self, classes: Mapping[str, DeviceClass]) -> None:
        """Of several classes that name one resource, the newest serves it, and then the first by name."""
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
        for _, pool in sorted(self._slices.items()):
            newest = max(each.generation for each in pool.values())
            slices = [each for _, each in sorted(pool.items()) if each.generation == newest]
            names = [device.name for each in slices for device in each.devices]
            settled = len(slices) == slices[0].pool_size and len(names) == len(set(names))
            for each in (each for each in slices if each.devices):
                for slot in self._reached_by(each):
                    parts = nodes.setdefault(slot, NodeDevices([], {})).parts
                    shift = parts[-1].shift + len(parts[-1].slice.devices) if parts else 0
                    parts.append(Part(each, shift, settled))
                    if each.node:
                        own[each.driver][slot] += len(each.devices)
        return Layout(nodes, {driver: counts.total() / len(counts) for driver, counts in own.items()})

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
