"""The whole cost of a set of victims, and every weight in it. The unit is one node-hour of lost work.

Priority is not part of it: the search first finds the lowest priority that will do, and compares damage only
among the victims that this leaves. Damage is the sum of four parts.

1. Each victim:
       its lost work + its workload's recent losses + the cost of an eviction
       x LAST_RESORT_FACTOR, if it will not come back or is marked do-not-evict
       x FITS_ELSEWHERE_FACTOR, if its replacement has room on another node
2. Each unit that the victims end, which is a group that stops or an owner that fails, once:
       the lost work and recent losses of all its pods + EVICTION_COST
       x LAST_RESORT_FACTOR, if an owner fails, or any member is a last resort or is protected
   A pod that ends a unit alone, or whose unit is lost already, has its work in here. So in part 1 it costs
   only the eviction, unless it is marked do-not-evict.
   Pods that wait together, and that would each get room from one group, share its cost.
3. Each service:
       SERVICE_COST x the share of its replicas that is missing, for each victim that will stay Pending
       + LAST_REPLICA_COST, if the victims take all its Ready replicas
4. The preemptor's wait, in seconds, x wait_cost_per_second. Of a grace period at most SLOW_AFTER counts, or
   as long as the preemptor has waited already.

A pod that is moved with its replacement started first loses nothing. It costs MOVE_COST, and the wait.

The other modules of this package only measure: `lost_work` the work, `units` what is lost together,
`services` the replicas, `replacements` the room elsewhere, and `waits` the seconds. `search/pricing.py` puts
the result in the terms of the search.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask, totals
from priority_operator.planner.cost.lost_work import losses, workload_hashes
from priority_operator.planner.cost.replacements import ReplacementRoom
from priority_operator.planner.cost.services import Services
from priority_operator.planner.cost.units import LOST
from priority_operator.planner.draft import Draft
from priority_operator.planner.shields.victim_info import victim_infos

# Node-hours for any eviction, so that fewer victims win where little work is at stake: 36 seconds of a node.
EVICTION_COST = 0.01
# In a burst each eviction also delays the pods that wait behind it. So each plan in flight adds this many
# node-hours to every eviction, which favours fewer and larger victims...
COST_PER_PLAN_IN_FLIGHT = 0.002
MOST_PLANS_COUNTED = 20  # ...but only up to this many plans, or a long burst would stop caring for lost work.
# A pod that can start again at once loses its work, but does not stay Pending as well.
FITS_ELSEWHERE_FACTOR = 0.7
# For a loss that no controller repairs, or that the owner asked us to avoid. It is a factor and not a shield,
# or any tenant could make its pods unevictable.
LAST_RESORT_FACTOR = 100.0
# Node-hours for a move, as much as a wait of 45 seconds. So fewer moves mostly win over quicker ones: each
# uses up free room, and may fail.
MOVE_COST = 0.25

# Node-hours, times the share of a service that is missing once a replica is gone. The first of 10 replicas
# costs a tenth of this and the second two tenths, so a burst spreads over services by their size. A larger
# weight spreads it no better in the `replicas` benchmark, and takes more victims.
SERVICE_COST = 0.1
# Node-hours for an outage. It outweighs even the other last resorts, up to a Job that fails with 1,000
# node-hours of work.
LAST_REPLICA_COST = 1000 * LAST_RESORT_FACTOR

# Node-hours for each hour that the preemptor waits. Most of it is fixed, since a small pod is no less urgent
# than a large one: a 30-second wait weighs as much as ten minutes of a whole node's work.
WAIT_COST = 20.0
WAIT_COST_PER_NODE = 5.0  # more, for each node's worth of resources that the preemptor asks for
# Seconds. A lower pod that terminates is given this long before a higher one is evicted in its place.
SLOW_AFTER = 300.0

# When a policy lets us break PDBs, break as few as possible, whatever the victims' priority and the damage.
# Priority comes next, and damage last. Each of these node-hours is far above any sum of the next.
PRIORITY_STEP_COST = 100 * LAST_REPLICA_COST
BROKEN_PDB_COST = 1000 * PRIORITY_STEP_COST


def wait_cost_per_second(size: float) -> float:
    """For a preemptor, or a gang, that asks for `size` nodes' worth of resources."""
    return (WAIT_COST + WAIT_COST_PER_NODE * size) / 3600


class Prices(NamedTuple):
    """For some rows, if no replacement fitted elsewhere.

    A set of them on one node costs at least the sum of their `shares`, and at least each one's `alone`.
    """

    own: Floats  # part 1, and part 3 were it its service's only victim
    shares: Floats  # `own`, and an even part of each unit among the rows on its node that would each end it
    alone: Floats  # `own`, and all of each unit that it ends
    unit: Ints  # the unit that it would end alone, or 0. Of two, its group
    saving: Floats  # what it costs less if its replacement does fit elsewhere


class Ties(NamedTuple):
    """What links the cost of one victim to the others."""

    units: tuple[tuple[int, int], ...]  # each unit that still stands, and how many evictions this counts as
    service: int  # 0 if no other victim can be of the same
    ready: bool


class Damage:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._losses, info = draft, losses(draft), victim_infos(draft)
        units = self._units = self._losses.units
        self._services = Services(draft, units.workload)
        self._recent = _recent_losses(draft)
        # By template
        marked = draft.templates.column("do not evict", lambda each: each.do_not_evict, intrinsic=True)
        self._marked = marked & ~info.placeholder
        self._last_resort = (marked | ~info.comes_back | units.fails_owner) & ~info.placeholder
        self.replacements = ReplacementRoom(draft, ~self._last_resort & ~units.in_any)

    def of_victims(self, rows: list[int]) -> float:
        """Parts 1 to 3, for evicting these pods on top of the draft, if no replacement fitted elsewhere."""
        victims = np.array(rows, np.int64)
        together = self.together(filter(None, self.ties(victims)), self.unit_costs)
        return float(self.prices(victims).own.sum()) + together

    def takes_a_service_down(self, rows: list[int]) -> bool:
        running, services = self._draft.running, self._services
        taken = Counter(services.of[running.template[rows]][running.ready[rows]].tolist())
        return any(
            service and count >= services.replicas().ready[service] for service, count in taken.items()
        )

    @cached_property
    def unit_costs(self) -> Floats:
        """Part 2, by unit."""
        recent = self._units.sum(self._recent[self._draft.running.template[self._units.members]])
        costs: Floats = self._losses.whole + recent + EVICTION_COST
        return costs * np.where(self._is_last_resort_unit, LAST_RESORT_FACTOR, 1)

    @cached_property
    def _is_last_resort_unit(self) -> Mask:
        draft, units = self._draft, self._units
        precious = self._last_resort | victim_infos(draft).protected | units.would_fail_owner
        found: Mask = units.is_owner | (units.sum(precious[draft.running.template[units.members]]) > 0)
        return found

    def unit_costs_shared_by(self, preemptors: Ints) -> Floats:
        """Part 2 for one of several pods that each get room from the same group, by unit.

        Together they still pay for all of it. A last resort is never shared.
        """
        return self.unit_costs / np.where(self._is_last_resort_unit, 1, preemptors)

    def prices(self, rows: Ints, unit_costs: Floats | None = None, paid: Mask | None = None) -> Prices:
        """The units in `paid` count as lost already."""
        draft, units = self._draft, self._units
        kinds = draft.running.template[rows]
        eviction = EVICTION_COST + COST_PER_PLAN_IN_FLIGHT * min(len(draft.plans), MOST_PLANS_COUNTED)

        # Part 1
        factor = np.where(self._last_resort, LAST_RESORT_FACTOR, 1)
        own = (self._losses.own(rows) + (self._recent + eviction)[kinds]) * factor[kinds]
        saving = own * (1 - FITS_ELSEWHERE_FACTOR)
        ended: list[Ints] = []
        if units.memberships:
            tolerance = self._tolerance(paid)
            ended = [units.ended_by_one(each, tolerance) for each in units.memberships]
            counted_in_unit = units.lost_already(tolerance) | np.any(ended, axis=0)
            own[(counted_in_unit & ~self._marked)[kinds]] = eviction

        # Part 3
        if self._services.any:
            service, (wanted, missing, ready) = self._services.of, self._services.replicas()
            share = (SERVICE_COST * (missing + 1) / wanted)[service] * (service > 0)
            own += share[kinds]
            saving += share[kinds]
            if (has_one_left := (ready == 1)[service] & (service > 0)).any():
                own[has_one_left[kinds] & draft.running.ready[rows]] += LAST_REPLICA_COST

        # Part 2
        first_ended = np.zeros(len(rows), np.int64)
        if not ended:
            return Prices(own, own, own, first_ended, saving)
        costs, shares, alone = self.unit_costs if unit_costs is None else unit_costs, own.copy(), own.copy()
        for by_template in reversed(ended):
            ending = np.flatnonzero(by_template[kinds])
            unit = first_ended[ending] = by_template[kinds[ending]].astype(np.int64)
            places = unit * len(draft.nodes) + draft.running.node[rows[ending]]
            _, place, count = np.unique(places, return_inverse=True, return_counts=True)
            shares[ending] += costs[unit] / count[place]
            alone[ending] += costs[unit]
        return Prices(own, shares, alone, first_ended, saving)

    def ties(self, rows: Ints, paid: Mask | None = None) -> list[Ties | None]:
        """For each of a few rows, among which the victims will be. None where its `own` price is all."""
        running, found = self._draft.running, list[Ties | None]()
        kinds, tolerance = running.template[rows], self._tolerance(paid)
        services = self._services.of[kinds].tolist()
        if not self._units.memberships and (not self._services.any or len(set(services)) == len(services)):
            return [None] * len(rows)
        standing = [
            zip(
                (unit[kinds] * (tolerance[unit[kinds]] >= 0)).tolist(), counts_as[kinds].tolist(), strict=True
            )
            for unit, counts_as in self._units.memberships
        ]
        replicas = Counter(services)
        for service, ready, *pairs in zip(services, running.ready[rows].tolist(), *standing, strict=True):
            units = tuple(pair for pair in pairs if all(pair))
            shared = service if replicas[service] > 1 else 0
            found.append(Ties(units, shared, bool(shared and ready)) if units or shared else None)
        return found

    def together(self, victims: Iterable[Ties], unit_costs: Floats) -> float:
        """What victims cost beyond their `own` prices: part 2, and part 3 for several of one service."""
        cost, tolerance = 0.0, self._units.tolerance()
        used: dict[int, int] = {}
        taken: dict[int, tuple[int, int]] = {}  # by service: victims so far, and Ready ones
        for units, service, ready in victims:
            for unit, counts_as in units:
                used[unit] = used.get(unit, 0) + counts_as
            if service:
                earlier, earlier_ready = taken.get(service, (0, 0))
                taken[service] = earlier + 1, earlier_ready + ready
                if earlier:
                    replicas = self._services.replicas()
                    cost += SERVICE_COST * earlier / replicas.wanted[service]
                    if ready and earlier_ready and earlier_ready + 1 == replicas.ready[service]:
                        cost += LAST_REPLICA_COST
        return float(cost + sum(unit_costs[unit] for unit in used if used[unit] > tolerance[unit]))

    def _tolerance(self, paid: Mask | None) -> Ints:
        return self._units.tolerance() if paid is None else np.where(paid, LOST, self._units.tolerance())


def damage(draft: Draft) -> Damage:
    costs = draft.memo("damage", lambda: Damage(draft.weak))
    costs.replacements.catch_up()
    return costs


def _recent_losses(draft: Draft) -> Floats:
    """By template, what its workload has lost in the last day, spread over the pods that it runs now.

    A pod that was just made again has the least work to lose, and would otherwise be the victim every time.
    """
    lost = draft.cluster.ledger.recent_losses.at(draft.now)
    if not lost:
        return np.zeros(len(draft.templates))
    known = np.fromiter(map(hash, lost), np.int64)
    amounts = np.array([work + EVICTION_COST * pods for work, pods in lost.values()])
    order = np.argsort(known)
    workloads = workload_hashes(draft)
    place = order[np.minimum(np.searchsorted(known[order], workloads), len(known) - 1)]
    has_lost = known[place] == workloads
    pods = totals(place, draft.templates.pods * has_lost, len(known))
    return np.where(has_lost, amounts[place] / np.maximum(1, pods[place]), 0)
