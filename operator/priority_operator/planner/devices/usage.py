"""Who holds which devices, in terms of a draft's rows."""

from collections import defaultdict
from collections.abc import Container
from functools import cached_property
from math import inf
from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Floats, Ints
from priority_operator.model.devices.claims import Claim
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.devices.needs import fewest_devices, uses_devices
from priority_operator.planner.draft import Draft

_CLAIMS_LAG = (
    30.0  # seconds by which the watch of claims may be behind that of pods, before it counts as dead
)


class Holder(NamedTuple):
    """A claim whose devices are freed once these pods have all gone."""

    devices: int
    rows: tuple[int, ...]
    claim: str


class Usage:
    """Worked out once for a draft. A device that is about to be deallocated counts as free."""

    def __init__(self, draft: Draft) -> None:
        self._draft, self._table = draft, draft.cluster.devices
        self.layout = self._table.layout
        self._nodes: dict[int, tuple[int, list[Holder]]] = {}

    @cached_property
    def _pending(self) -> Container[str]:
        return {uid for pods in self._draft.cluster.pending.values() for uid in pods}

    def on(self, slot: int) -> tuple[int, list[Holder]]:
        """The node's devices that no eviction there frees, and the holders of the others."""
        if slot not in self._nodes:
            kept, holders, row_of = 0, [], self._draft.running.rows
            for part in self.layout.on(slot).parts:
                for devices, claim in self._table.holders(part.slice):
                    rows = tuple([row_of[uid] for uid in claim.users if uid in row_of])
                    # A user that is still Pending is about to be bound.
                    binding = len(rows) < len(claim.users) and any(
                        uid in self._pending for uid in claim.users
                    )
                    if binding or not claim.freed_with_users or (rows and not part.slice.node):
                        kept |= devices << part.shift
                    elif rows:
                        holders.append(Holder(devices << part.shift, rows, claim.key))
            self._nodes[slot] = kept, holders
        return self._nodes[slot]

    def free(self, slot: int, gone: Container[int] = (), keeping: Container[str] = ()) -> int:
        """Once these rows have gone too. The claims in `keeping` keep their devices in any case."""
        taken, holders = self.on(slot)
        leaving = self._draft.leaving
        for devices, rows, claim in holders:
            for row in rows:
                if (row not in leaving and row not in gone) or claim in keeping:
                    taken |= devices
        return ~taken

    def free_now(self, slot: int) -> int:
        """As `free`, but remembered for the many nodes from which no pod is leaving."""
        busy = self._draft.memo(
            ("nodes being left", self._draft.version),
            lambda: set(self._draft.running.node[list(self._draft.leaving)].tolist()),
        )
        return self.free(slot) if slot in busy else self._untouched[slot]

    @cached_property
    def _untouched(self) -> dict[int, int]:
        free = {}
        for slot in self.layout.nodes:
            taken, holders = self.on(slot)
            for each in holders:
                taken |= each.devices
            free[slot] = ~taken
        return free

    def is_being_freed(self, claim: Claim) -> bool:
        rows = (self._draft.running.rows.get(uid) for uid in claim.users)
        return (
            claim.freed_with_users
            and all(row is None or row in self._draft.leaving for row in rows)
            and not any(uid in self._pending for uid in claim.users)
        )

    @cached_property
    def held(self) -> Ints:
        """By row, the devices that cannot be freed without that pod."""
        counts = [0] * len(self._draft.staying)
        for slot in self.layout.nodes:
            for devices, rows, _ in self.on(slot)[1]:
                for row in rows:
                    counts[row] += devices.bit_count()
        return np.array(counts, np.int64)

    @cached_property
    def by_driver(self) -> dict[str, Floats]:
        """By row, the devices that a pod uses. Pods that share a claim have equal parts of it."""
        amounts = {driver: [0.0] * len(self._draft.staying) for driver in self.layout.average}
        for slot, node in self.layout.nodes.items():
            holders = self.on(slot)[1]
            for part in node.parts:
                if part.slice.node:
                    inside, amount = part.bits, amounts[part.slice.driver]
                    for held, rows, _ in holders:
                        for row in rows if held & inside else ():
                            amount[row] += held.bit_count() / len(rows)
        return {driver: np.array(each) for driver, each in amounts.items()}

    def spare_and_used(self, driver: str) -> tuple[Ints, Ints]:
        """A driver's devices: those that are free by slot, and those that a pod uses by template."""
        spare = self._draft.nodes.zeros()
        for slot, node in self.layout.nodes.items():
            for part in node.parts:
                if part.slice.driver == driver:
                    spare[slot] += (self.free_now(slot) & part.bits).bit_count()
        return spare, np.ceil(self.by_template(self.by_driver[driver])).astype(np.int64)

    def by_template(self, amounts: Floats) -> Floats:
        """The most of any of its pods."""
        running, most = self._draft.running, np.zeros(len(self._draft.templates))
        rows = np.flatnonzero(amounts)
        np.maximum.at(most, running.template[rows], amounts[rows])
        return most

    @cached_property
    def unreserved(self) -> dict[int, list[Pod]]:
        """By slot, the pods that were bound a moment ago, and whose allocations the view has yet to show."""
        draft, running = self._draft, self._draft.running
        users = draft.templates.column("uses devices", lambda each: uses_devices(draft.cluster, each))
        new = running.used & users[running.template] & (running.started > draft.now - _CLAIMS_LAG)
        found = defaultdict(list)
        for row in np.flatnonzero(new).tolist():
            if (pod := running.pod(row)).uid not in self._table.by_user and not pod.deadline:
                found[int(running.node[row])].append(pod)
        return dict(found)


def usage(draft: Draft) -> Usage:
    return draft.memo("device usage", lambda: Usage(draft.weak))


def device_shares(draft: Draft) -> Floats:
    """By template, its largest share of an average node's devices."""
    shares = np.zeros(len(draft.templates))
    if draft.cluster.devices.by_user:
        used = usage(draft)
        for driver, mean in used.layout.average.items():
            shares = np.maximum(shares, used.by_template(used.by_driver[driver]) / mean)
    return shares


def size_of(draft: Draft, template: Template) -> float:
    """A Pending pod's largest share of an average node. Its devices are taken to be of the commonest kind."""
    share = draft.nodes.share(template.requests)
    if count := fewest_devices(draft.cluster, template):
        return max(share, count / max(usage(draft).layout.average.values(), default=inf))
    return share
