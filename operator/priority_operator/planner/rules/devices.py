"""Claims on devices. A pod fits where its claims can be met together with those of the pods held there."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from itertools import chain, combinations, islice

import numpy as np

from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.devices.selection import Selection
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.devices.needs import Unmet, Want, uses_devices, wants
from priority_operator.planner.devices.usage import Holder, usage
from priority_operator.planner.devices.ways import Ways, shortfall, sums, together, ways_on
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check, Shortage
from priority_operator.planner.rules.node import suitable

_MOST_USERS = 256  # of one claim: Kubernetes' own limit
_SHARED_SETS_SEEN, _SHARED_SETS_TRIED = 1024, 16


def devices(draft: Draft, template: Template) -> Iterator[Check]:
    if uses_devices(draft.cluster, template):
        try:
            yield from Claims(draft, template).checks(suitable(draft.nodes, template.placement))
        except Unmet as unmet:
            yield Check(unmet.reason, draft.nodes.present, detail=unmet.detail)


class Claims:
    """Those of one pod, on the draft as it is."""

    def __init__(self, draft: Draft, template: Template) -> None:
        self._draft, self._usage, self._selection = draft, usage(draft), Selection()
        wanted = self._wants(template)
        self.allocated = {each.claim.key: each.claim for each in wanted if each.claim and self._has(each)}
        self.open = [each for each in wanted if not self._has(each)]
        self._others = defaultdict[int, list[Pod]](list)
        for slot, pods in self._usage.unreserved.items():
            self._others[slot] += pods
        for hold in draft.holds_against(template, lambda other: uses_devices(draft.cluster, other)):
            self._others[hold.slot].append(hold.pod)
        self._ways: dict[int, Ways] = {}

    def _wants(self, template: Template) -> list[Want]:
        return self._draft.memo(("wants", template), lambda: wants(self._draft.cluster, template))

    def _has(self, want: Want) -> bool:
        return bool(want.claim and want.claim.allocated and not self._usage.is_being_freed(want.claim))

    def checks(self, candidates: Mask) -> Iterator[Check]:
        """Selectors are dear, so nodes that other rules exclude are passed over."""
        nodes = self._draft.nodes
        yield Check(Reason.DeviceElsewhere, ~self._reach())
        if not self.open:
            return
        excess, unmet = [0] * len(nodes), defaultdict[tuple[Reason, str], list[int]](list)
        for slot in np.flatnonzero(candidates).tolist():
            ways = self.ways(slot)
            if isinstance(ways, Unmet):
                unmet[ways.reason, ways.detail].append(slot)
            elif not ways:  # the pods held there leave it nothing, whoever goes
                excess[slot] = len(self._draft.staying) * _MOST_USERS
            elif any(ways):
                self._ways[slot] = ways
                free = self.free(slot) if self.allocated else self._usage.free_now(slot)
                excess[slot] = shortfall(ways, free)
        for (reason, detail), slots in unmet.items():
            failing = np.zeros(len(nodes), bool)
            failing[slots] = True
            yield Check(reason, failing, detail=detail)
        yield Check(Reason.DevicesInUse, np.array(excess), lambda rows: self._usage.held[rows], exact=self)

    def _reach(self) -> Mask:
        """Where the claims that it shares with other pods are, or will be."""
        nodes = self._draft.nodes
        reach = nodes.present
        for claim in self.allocated.values():
            reach = reach & (nodes.selected(claim.reach) if claim.reach else True)
            reach = reach & (len(claim.users) < _MOST_USERS)
        if named := {each.claim.key for each in self.open if each.claim and each.need.requests}:
            for slot, pods in self._others.items():
                keys = (
                    f"{pod.namespace}/{each.claim}" for pod in pods for each in pod.template.device_claims
                )
                if not named.isdisjoint(keys):
                    reach = reach & (np.arange(len(nodes)) == slot)
        return reach

    def ways(self, slot: int) -> Ways | Unmet:
        own = [self.ways_of(each, slot) for each in self.open]
        for each in own:
            if isinstance(each, Unmet):
                return each
        met = tuple([each for each in own if not isinstance(each, Unmet)])
        if len(met) > 1 and not together(met):
            return Unmet(Reason.NoDevice)
        if slot in self._others:
            met += self._of_others(slot, {bits for ways in met for way in ways for bits, _ in way})
        return met[0] if len(met) == 1 else together(met)

    def ways_of(self, want: Want, slot: int) -> Ways | Unmet:
        if want.resource and (node := self._draft.nodes.at[slot]) and want.resource in node.allocatable:
            return ((),)  # a device plugin serves it there
        return ways_on(self._usage.layout.on(slot), want.need, self._selection)

    def _of_others(self, slot: int, ours: set[int]) -> tuple[Ways, ...]:
        seen, found = {each.claim.key for each in self.open if each.claim}, []
        for pod in self._others[slot]:
            try:
                wanted = self._wants(pod.template)
            except Unmet:
                continue
            for want in wanted:
                if not (self._has(want) or (want.claim and want.claim.key in seen)):
                    seen.add(want.claim.key if want.claim else "")
                    ways = self.ways_of(want, slot)
                    if not isinstance(ways, Unmet):
                        found.append(ways)
        contested = any(bits & each for ways in found for way in ways for bits, _ in way for each in ours)
        return tuple(sorted(found)) if contested else ()

    def free(self, slot: int, gone: Container[int] = ()) -> int:
        return self._usage.free(slot, gone, self.allocated)

    # As a check's `exact`

    def passes(self, slot: int, gone: Container[int]) -> bool:
        return slot in self._ways and shortfall(self._ways[slot], self.free(slot, gone)) <= 0

    def shortages(self, slot: int, rows: Ints) -> Iterator[list[Shortage]]:
        candidates, free, leaving = rows.tolist(), self.free(slot), self._draft.leaving
        holders = [
            each._replace(rows=staying)
            for each in self._usage.on(slot)[1]
            if (staying := tuple(row for row in each.rows if row not in leaving))
            and each.claim not in self.allocated
            and set(staying) <= set(candidates)
        ]
        alone = defaultdict[int, int](int)
        for each in holders:
            alone[each.rows[0]] |= each.devices if len(each.rows) == 1 else 0
        at_most = free | sum(alone.values())
        for way in self._ways[slot]:
            shared = [
                each for each in holders if each.rows[1:] and any(each.devices & bits for bits, _ in way)
            ]
            enough = (each for each in _subsets(shared) if shortfall((way,), at_most | _devices(each)) <= 0)
            for ended in islice(enough, _SHARED_SETS_TRIED):
                users = {row for each in ended for row in each.rows}
                found = [Shortage(len(users), [int(row in users) for row in candidates])]
                for bits, count in sums(way):
                    relief = [(alone.get(row, 0) & bits).bit_count() for row in candidates]
                    found.append(Shortage(count - (bits & (free | _devices(ended))).bit_count(), relief))
                yield [each for each in found if each.amount > 0]


def _subsets(shared: list[Holder]) -> Iterator[tuple[Holder, ...]]:
    """Of the claims that several pods use, which to end by evicting them all. The fewest come first."""
    by_size = chain.from_iterable(combinations(shared, size) for size in range(len(shared)))
    return chain(islice(by_size, _SHARED_SETS_SEEN), [tuple(shared)])


def _devices(holders: Iterable[Holder]) -> int:
    return sum(each.devices for each in holders)
