"""The whole cost of a set of victims, and every weight in it. The unit is one node-hour of lost work.

Priority is not part of it: the search first finds the lowest priority that will do, and compares damage only
among the victims that this leaves.

    damage = for each victim:  (its lost work + its workload's recent losses + the cost of an eviction)
                               x LAST_RESORT_FACTOR, if it will not come back or is marked do-not-evict
                               x FITS_ELSEWHERE_FACTOR, if its replacement has room on another node
           + for each group that stops or Job that fails, once, in place of its victims' lost work:
                               (the lost work and recent losses of all its pods + EVICTION_COST)
                               x LAST_RESORT_FACTOR, if a Job fails, or a member is a last resort
           + the preemptor's wait, in seconds, x wait_cost_per_second

The other modules of this package only measure: `lost_work` the work and what is lost together,
`replacements` the room elsewhere, and `waits` the seconds. `search/pricing.py` adapts it for the search.
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask, totals
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.cost.replacements import ReplacementRoom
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

# Node-hours for each hour that the preemptor waits. Most of it is fixed, since a small pod is no less urgent
# than a large one: a 30-second wait weighs as much as ten minutes of a whole node's work.
WAIT_COST = 20.0
WAIT_COST_PER_NODE = 5.0  # more, for each node's worth of resources that the preemptor asks for

# When a policy lets us break PDBs, break as few as possible, whatever the victims' priority and the damage.
# Priority comes next, and damage last. Each of these node-hours is far above any sum of the next.
PRIORITY_STEP_COST = 1e6
BROKEN_PDB_COST = 1000 * PRIORITY_STEP_COST


def wait_cost_per_second(size: float) -> float:
    """For a preemptor, or a gang, that asks for `size` nodes' worth of resources."""
    return (WAIT_COST + WAIT_COST_PER_NODE * size) / 3600


class Prices(NamedTuple):
    """For some rows. A set of them on one node costs at least the sum of `shares`, and each one's `alone`."""

    own: Floats  # without the cost of its unit
    shares: Floats  # with an even part of its unit's, among the rows on its node that would each end it
    alone: Floats  # were it the only victim
    unit: Ints  # 0 where there is none, or where it is lost already
    hits: Ints


class Damage:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._losses, info = draft, losses(draft), victim_infos(draft)
        marked = draft.templates.column("do not evict", lambda each: each.do_not_evict, intrinsic=True)
        last_resort = (marked | ~info.comes_back) & ~info.placeholder
        self._weight = np.where(last_resort, LAST_RESORT_FACTOR, 1)
        self.replacements = ReplacementRoom(draft, ~last_resort & (self._losses.unit == 0))
        self._recent = _recent_losses(draft)

    def units(self, priority: int) -> Floats:
        """What each unit costs whole."""

        def compute() -> Floats:
            draft, loss, info = self._draft, self._losses, victim_infos(self._draft)
            kinds = draft.running.template[loss.members]
            precious = (self._weight > 1) | loss.fails_job | info.protected | (info.priority >= priority)
            last_resort = totals(loss.unit[kinds], precious[kinds], len(loss.whole)) > 0
            last_resort |= loss.is_job
            recent = np.bincount(loss.unit[kinds], self._recent[kinds], len(loss.whole))
            cost: Floats = (loss.whole + recent + EVICTION_COST) * np.where(
                last_resort, LAST_RESORT_FACTOR, 1
            )
            return cost

        return self._draft.memo(("unit costs", priority), compute)

    @property
    def unit_costs(self) -> Floats:
        return self.units(2**31)

    def of_victims(self, rows: list[int]) -> float:
        """The damage of evicting these pods on top of the draft, without the preemptor's wait."""
        prices = self.prices(np.array(rows, np.int64))
        hits = zip(prices.unit.tolist(), prices.hits.tolist(), strict=True)
        return float(prices.own.sum()) + self.of_units(hits, self.unit_costs)

    def prices(self, rows: Ints, unit_costs: Floats | None = None, paid: Mask | None = None) -> Prices:
        """If no replacement fitted elsewhere. The units in `paid` count as lost already."""
        draft, loss = self._draft, self._losses
        unit_costs = self.unit_costs if unit_costs is None else unit_costs
        kinds = draft.running.template[rows]
        per_pod = EVICTION_COST + COST_PER_PLAN_IN_FLIGHT * min(len(draft.plans), MOST_PLANS_COUNTED)
        own = (loss.own(rows) + self._recent[kinds] + per_pod) * self._weight[kinds]
        if not len(loss.members):
            nothing = np.zeros(len(rows), np.int64)
            return Prices(own, own, own, nothing, nothing)
        unit, hits = loss.unit[kinds], loss.hits[kinds]
        margins = loss.margins() if paid is None else np.where(paid, -1, loss.margins())
        ends = (unit > 0) & (hits > margins[unit])
        own = np.where(ends, per_pod, own)
        unit = np.where(margins[unit] < 0, 0, unit)
        ending = np.flatnonzero(ends & (unit > 0))
        whole, shares, alone = unit_costs[unit[ending]], own.copy(), own.copy()
        places = unit[ending] * len(draft.nodes) + draft.running.node[rows[ending]]
        _, place, count = np.unique(places, return_inverse=True, return_counts=True)
        shares[ending] += whole / count[place]
        alone[ending] += whole
        return Prices(own, shares, alone, unit, hits)

    def of_units(self, hits: Iterable[tuple[int, int]], unit_costs: Floats) -> float:
        """The cost of the units that these hits on them end."""
        dealt, margins = Counter[int](), self._losses.margins()
        for unit, count in hits:
            dealt[unit] += count
        return float(sum(unit_costs[unit] for unit in dealt if unit and dealt[unit] > margins[unit]))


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
    workloads = draft.templates.column(
        "workload", lambda each: hash(each.lifecycle.workload), np.int64, intrinsic=True
    )
    place = order[np.minimum(np.searchsorted(known[order], workloads), len(known) - 1)]
    has_lost = known[place] == workloads
    pods = totals(place, draft.templates.pods * has_lost, len(known))
    return np.where(has_lost, amounts[place] / np.maximum(1, pods[place]), 0)
