"""Puts the damage of one pod's candidate victims in the terms of the bounds and of the search."""

from collections import Counter
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from priority_operator.model.arrays import Floats, Ints, totals
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.cost.damage import (
    BROKEN_PDB_COST,
    FITS_ELSEWHERE_FACTOR,
    PRIORITY_STEP_COST,
    damage,
    wait_cost_per_second,
)
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.cost.waits import Waits
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.devices.usage import size_of
from priority_operator.planner.draft import Draft
from priority_operator.planner.rules.fit import minds_other_pods
from priority_operator.planner.search.scope import Scope
from priority_operator.planner.search.victims import Amounts, Option, Surcharge
from priority_operator.planner.shields.allowance import charged_pdb, is_past_pdb
from priority_operator.planner.shields.victim_info import victim_infos


class _Shared(NamedTuple):
    """The costs of a victim that depend on the others."""

    unit: int
    hits: int
    share: float  # of its unit's cost, which is in its option's already
    wait: float
    pdb: str  # one that has disruptions left, but may be overdrawn


class Pricing:
    def __init__(self, draft: Draft, pod: Pod, rows: Ints, scope: Scope) -> None:
        self._draft, self._scope, self._damage = draft, scope, damage(draft)
        self._kinds = draft.running.template[rows]
        self._index = np.full(len(draft.staying), -1, np.int32)
        self._index[rows] = np.arange(len(rows))
        self._unit_costs = self._damage.units(pod.priority)
        if len(losses(draft).members) and not scope.gang_size:
            self._unit_costs = self._unit_costs / self._pods_served(pod.template)
        self._prices = self._damage.prices(rows, self._unit_costs, scope.paid)
        self._extra: Floats | None = self._past_pdbs(rows) if scope.breaks_pdbs else None
        self._wait = self._waits(pod.template, rows, scope.gang_size or size_of(draft, pod.template))

    def _waits(self, template: Template, rows: Ints, size: float) -> Floats | None:
        """The shortest wait that any victim causes is the same for all plans, and is left out."""
        templates = self._draft.templates
        graces = templates.column("grace", lambda each: each.lifecycle.grace, float, intrinsic=True)
        if not np.ptp(graces[templates.pods > 0]):
            return None
        seconds = Waits(self._draft, template).with_victims(
            self._draft.running.node[rows], graces[self._kinds]
        )
        longer = np.maximum(0, seconds - max(self._scope.longest_grace, seconds.min()))
        waits: Floats = wait_cost_per_second(size) * longer
        return waits if waits.any() else None

    def _pods_served(self, template: Template) -> Ints | int:
        """By unit, how many of the pods like this one that wait would get its room, and so share its cost."""
        draft, pending = self._draft, self._draft.cluster.pending
        if minds_other_pods(template) or uses_devices(draft.cluster, template):
            return 1
        shape = template.priority, template.placement, template.requests
        alike = draft.memo(
            ("alike", *shape[:2], *template.requests.items()),
            lambda: [each for each in pending if (each.priority, each.placement, each.requests) == shape],
        )
        waiting = sum(len(pending[each]) - len(draft.holds.get(each, ())) for each in alike)
        if waiting <= 1:
            return 1
        # Of the resource of which it takes most, since pod slots and the like are seldom what is short.
        scarce = max(template.requests, key=lambda each: draft.nodes.share({each: template.requests[each]}))
        room = draft.templates.requests(scarce)[self._kinds] // template.requests[scarce]
        return np.clip(totals(losses(draft).unit[self._kinds], room, len(self._unit_costs)), 1, waiting)

    def _past_pdbs(self, rows: Ints) -> Floats:
        tiers = np.unique(victim_infos(self._draft).rank[self._kinds], return_inverse=True)[1]
        past = np.array([is_past_pdb(self._draft, row) for row in rows.tolist()])
        costs: Floats = past * BROKEN_PDB_COST + tiers * PRIORITY_STEP_COST
        return costs

    @cached_property
    def at_best(self) -> tuple[Floats, Floats]:
        """The `costs` and `alone` of the bounds: as if each replacement that may fit elsewhere did."""
        prices = self._prices
        factor = np.where(self._damage.replacements.may_fit, FITS_ELSEWHERE_FACTOR, 1)[self._kinds]
        costs = prices.shares * factor
        alone = costs if prices.alone is prices.shares else prices.alone * factor
        if self._extra is not None:
            costs, alone = costs + self._extra, alone + self._extra
        return costs, alone if self._wait is None else alone + self._wait

    def on_node(self, slot: int, top_rank: int, ceiling: float) -> Ints:
        """Leaves out the pods that are too dear alone, but for lower ranks: those decide what is needed."""
        running = self._draft.running
        rows = np.array(running.on_node[self._draft.nodes.name(slot)])
        rows = rows[self._index[rows] >= 0]
        lower = victim_infos(self._draft).rank[running.template[rows]] < top_rank
        rows = rows[lower | (self.at_best[1][self._index[rows]] < ceiling)]
        return np.array(sorted(rows.tolist(), key=lambda row: running.pod(row).key), np.int64)

    def option(self, row: int, relief: Amounts, caps: Amounts, ceiling: float) -> Option:
        draft, prices, index = self._draft, self._prices, self._index[row]
        cost, rank = float(prices.shares[index]), victim_infos(draft).at(row).rank
        if cost * FITS_ELSEWHERE_FACTOR < ceiling and self._damage.replacements.of(draft.running.pod(row)):
            cost *= FITS_ELSEWHERE_FACTOR
        pdb = ""
        if self._extra is not None:
            cost, rank = cost + float(self._extra[index]), 0
            pdb = "" if is_past_pdb(draft, row) else charged_pdb(draft, row)
        unit, wait = int(prices.unit[index]), 0 if self._wait is None else float(self._wait[index])
        if not (unit or wait or pdb):
            return Option(row, rank, cost, relief, caps)
        share = float(prices.shares[index] - prices.own[index])
        return Option(row, rank, cost, relief, caps, _Shared(unit, int(prices.hits[index]), share, wait, pdb))

    def surcharge(self, options: list[Option]) -> Surcharge | None:
        def of(chosen: list[Option]) -> float:
            tags = [cast(_Shared, each.tag) for each in chosen if each.tag]
            units = self._damage.of_units(
                ((each.unit, each.hits) for each in tags if each.unit), self._unit_costs
            )
            cost = units - sum(each.share for each in tags) + max((each.wait for each in tags), default=0)
            if self._scope.breaks_pdbs:
                drawn = Counter(each.pdb for each in tags if each.pdb)
                cost += BROKEN_PDB_COST * sum(
                    max(0, drawn[key] - self._draft.pdbs.left(key)) for key in drawn
                )
            return cost

        return of if any(each.tag for each in options) else None
