"""Claims on devices. A pod fits where its claims can be met together with those of the pods held there."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator
from heapq import nsmallest
from itertools import chain, combinations, islice

import numpy as np

from priority_operator.model.arrays import Ints
from priority_operator.model.pods import Template
from priority_operator.planner.devices.effort import Effort
from priority_operator.planner.devices.needs import Unmet, uses_devices
from priority_operator.planner.devices.options import NOTHING_NEEDED, Options
from priority_operator.planner.devices.pod_claims import MOST_USERS, Failure, PodClaims
from priority_operator.planner.devices.usage import Holder, usage
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check, Shortage
from priority_operator.planner.rules.node import suitable

# A claim that pods share is freed only by evicting them all, so sets of such claims are tried in turn.
_SHARED_SETS_SEEN = 1024  # on one node, for all its options together: every set of ten claims
_SHARED_SETS_TRIED = 16  # of those that free enough; each is a search for victims
# Each option on each node is a search for victims too, of about 0.05 ms for each of its totals. After this
# many totals for one pod, the remaining nodes offer only their most promising option.
_TOTALS_SEARCHED_IN_FULL = 512


def devices(draft: Draft, template: Template) -> Iterator[Check]:
    if not uses_devices(draft.cluster, template):
        return
    claims = None
    try:
        claims = PodClaims(draft, template)
        yield Check(Reason.DeviceElsewhere, ~claims.reach())
        if claims.unallocated:
            yield from _checks(draft, claims, template)
    except Unmet as unmet:
        yield Check(unmet.reason, draft.nodes.present, detail=unmet.detail)
    if claims:
        _bystanders(draft).charge(template, claims.effort.spent)


def worth_checking(draft: Draft, bystander: Template) -> bool:
    """Whether to ask where a pod fits that is not the one being planned for: a rival, or a replacement.

    A namespace's bystanders together get the effort of one pod, or hundreds could slow every decision.
    """
    return not uses_devices(draft.cluster, bystander) or _bystanders(draft).admit(bystander)


class _Bystanders:
    def __init__(self, limit: int) -> None:
        self._limit, self._spent = limit, Counter[str]()
        self._charged: dict[Template, bool] = {}

    def admit(self, template: Template) -> bool:
        if template not in self._charged and self._spent[template.namespace] < self._limit:
            self._charged[template] = False
        return template in self._charged

    def charge(self, template: Template, steps: int) -> None:
        if self._charged.get(template) is False:
            self._charged[template] = True
            self._spent[template.namespace] += steps


def _bystanders(draft: Draft) -> _Bystanders:
    return draft.memo("device bystanders", lambda: _Bystanders(Effort.for_a_pod(usage(draft).layout).limit))


def _checks(draft: Draft, claims: PodClaims, template: Template) -> Iterator[Check]:
    nodes, used = draft.nodes, usage(draft)
    # Matching is costly, so the nodes that other rules exclude are passed over.
    by_slot = claims.options_by_slot(np.flatnonzero(suitable(nodes, template.placement)).tolist())
    excess, failures = [0] * len(nodes), defaultdict[Failure, list[int]](list)
    possible: dict[int, Options] = {}
    shortfalls: dict[tuple[Options, int], int] = {}
    free_on = claims.free if claims.allocated else used.free_now
    for slot, options in by_slot.items():
        if isinstance(options, tuple):
            failures[options].append(slot)
        elif not options.each:  # the pods held there leave it nothing, whoever goes
            excess[slot] = len(draft.staying) * MOST_USERS
        elif options is not NOTHING_NEEDED:
            possible[slot], free = options, free_on(slot)
            if (shortfall := shortfalls.get((options, free))) is None:
                shortfall = shortfalls[options, free] = options.shortfall(free)
            excess[slot] = shortfall
    for (reason, detail), slots in failures.items():
        failing = np.zeros(len(nodes), bool)
        failing[slots] = True
        yield Check(reason, failing, detail=detail)
    exact = _EnoughDevices(draft, claims, possible)
    yield Check(Reason.DevicesInUse, np.array(excess), lambda rows: used.held[rows], exact=exact)


class _EnoughDevices:
    """A check's `exact`: freeing enough devices is not enough, since they must be the right ones."""

    def __init__(self, draft: Draft, claims: PodClaims, options: dict[int, Options]) -> None:
        self._draft, self._claims, self._options = draft, claims, options
        self._can_be_met: dict[tuple[Options, int], bool] = {}
        self._totals_searched = 0

    def passes(self, slot: int, gone: Container[int]) -> bool:
        if not (options := self._options.get(slot)):
            return False
        free = self._claims.free(slot, gone)
        if (answer := self._can_be_met.get((options, free))) is None:
            answer = self._can_be_met[options, free] = options.can_be_met(free)
        return answer

    def shortages(self, slot: int, rows: Ints) -> Iterator[list[Shortage]]:
        candidates, free, leaving = rows.tolist(), self._claims.free(slot), self._draft.leaving
        holders = [
            each._replace(rows=staying)
            for each in usage(self._draft).on(slot)[1]
            if (staying := tuple(row for row in each.rows if row not in leaving))
            and each.claim not in self._claims.allocated
            and set(staying) <= set(candidates)
        ]
        alone = defaultdict[int, int](int)  # by row, the devices that its eviction alone frees
        for each in holders:
            alone[each.rows[0]] |= each.devices if len(each.rows) == 1 else 0
        at_most, options = free | sum(alone.values()), self._options[slot].each
        if options[1:] and self._totals_searched >= _TOTALS_SEARCHED_IN_FULL:
            freeable = free | _devices(holders)
            possible = (each for each in options if each.shortfall(freeable) <= 0)
            options = tuple(nsmallest(1, possible, key=lambda each: each.shortfall(free)))
        self._totals_searched += sum(len(each.totals) for each in options)
        for option in options:
            shared = [
                each
                for each in holders
                if each.rows[1:] and any(each.devices & bits for bits, _ in option.quotas)
            ]
            sets = _subsets(shared, _SHARED_SETS_SEEN // len(options))
            enough = (each for each in sets if option.shortfall(at_most | _devices(each)) <= 0)
            for ended in islice(enough, _SHARED_SETS_TRIED):
                users = {row for each in ended for row in each.rows}
                found = [Shortage(len(users), [int(row in users) for row in candidates])]
                for bits, count in option.totals:
                    relief = [(alone.get(row, 0) & bits).bit_count() for row in candidates]
                    found.append(Shortage(count - (bits & (free | _devices(ended))).bit_count(), relief))
                yield [each for each in found if each.amount > 0]


def _subsets(shared: list[Holder], limit: int) -> Iterator[tuple[Holder, ...]]:
    """The smallest come first. The whole set is always among them, so the limit shields nobody."""
    by_size = chain.from_iterable(combinations(shared, size) for size in range(len(shared)))
    return chain(islice(by_size, limit), [tuple(shared)])


def _devices(holders: Iterable[Holder]) -> int:
    return sum(each.devices for each in holders)
