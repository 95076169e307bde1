"""What the planner minimises: lost work, weighted by how hard it is to get back, and the preemptor's wait."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask, totals
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.cost.replacements import ReplacementRoom
from priority_operator.planner.draft import Draft
from priority_operator.planner.shields.victim_info import victim_infos

FIXED_COST = 0.01
# In a burst every eviction also delays the pods that wait behind it, so fewer and larger victims win.
CROWDING_COST = 0.002  # for each plan in flight
CROWD_LIMIT = 20
MOVES_FACTOR = 0.7
LAST_RESORT_FACTOR = 100.0
_WAIT_FACTOR = 5.0  # an hour of the preemptor's wait against an hour of a victim's work
_FIXED_WAIT_COST = 20.0  # in node-hours an hour: a small pod is no less urgent than a large one


def wait_cost_per_second(size: float) -> float:
    return (_FIXED_WAIT_COST + _WAIT_FACTOR * size) / 3600


class Prices(NamedTuple):
    """For some rows. A set of them on one node costs at least the sum of `shares`, and each one's `alone`."""

    own: Floats  # if its unit survives, or is paid for
    shares: Floats  # with an even part of its unit, among the rows on its node that would each end it
    alone: Floats
    unit: Ints  # 0 where there is none, or where it is lost already
    hits: Ints


class Damage:
    def __init__(self, draft: Draft) -> None:
        self._draft, self._losses, info = draft, losses(draft), victim_infos(draft)
        marked = draft.templates.column("do not evict", lambda each: each.do_not_evict, intrinsic=True)
        precious = (marked | ~info.comes_back) & ~info.placeholder
        self._weight = np.where(precious, LAST_RESORT_FACTOR, 1)
        self.replacements = ReplacementRoom(draft, ~precious & (self._losses.unit == 0))
        self._earlier = _recent_losses(draft)

    def units(self, priority: int) -> Floats:
        """What each unit costs whole. One that cannot restart, or has a member out of our reach, is dear."""

        def compute() -> Floats:
            draft, loss, info = self._draft, self._losses, victim_infos(self._draft)
            kinds = draft.running.template[loss.members]
            dear = (self._weight > 1) | loss.fails_job | info.protected | (info.priority >= priority)
            last_resort = totals(loss.unit[kinds], dear[kinds], len(loss.whole)) > 0
            last_resort |= loss.is_job
            earlier = np.bincount(loss.unit[kinds], self._earlier[kinds], len(loss.whole))
            cost: Floats = (loss.whole + earlier + FIXED_COST) * np.where(last_resort, LAST_RESORT_FACTOR, 1)
            return cost

        return self._draft.memo(("unit costs", priority), compute)

    def prices(self, rows: Ints, unit_costs: Floats, paid: Mask | None = None) -> Prices:
        """If no replacement fitted elsewhere. The units in `paid` count as lost already."""
        draft, loss = self._draft, self._losses
        kinds = draft.running.template[rows]
        per_pod = FIXED_COST + CROWDING_COST * min(len(draft.plans), CROWD_LIMIT)
        own = (loss.own(rows) + self._earlier[kinds] + per_pod) * self._weight[kinds]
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
    """By template, what its workload has lost in the last day, spread over the pods that it runs now."""
    lost = draft.cluster.ledger.recent_losses.at(draft.now)
    if not lost:
        return np.zeros(len(draft.templates))
    known = np.fromiter(map(hash, lost), np.int64)
    amounts = np.array([work + FIXED_COST * pods for work, pods in lost.values()])
    order = np.argsort(known)
    workloads = draft.templates.column(
        "workload", lambda each: hash(each.lifecycle.workload), np.int64, intrinsic=True
    )
    place = order[np.minimum(np.searchsorted(known[order], workloads), len(known) - 1)]
    was_hit = known[place] == workloads
    pods = totals(place, draft.templates.pods * was_hit, len(known))
    return np.where(was_hit, amounts[place] / np.maximum(1, pods[place]), 0)
