"""Puts the damage of one pod's candidate victims in the terms of the bounds and of the search.

The formula and its weights are in `cost/damage.py`.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from priority_operator.model.arrays import Floats, Ints, totals
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.cost.damage import (
    BROKEN_PDB_COST,
    PRIORITY_STEP_COST,
    Ties,
    damage,
    wait_cost_per_second,
)
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.cost.plans import longest_priced_wait
from priority_operator.planner.cost.waits import Waits
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.devices.usage import size_of
from priority_operator.planner.draft import Draft
from priority_operator.planner.rules.fit import minds_other_pods
from priority_operator.planner.search.options import Amounts, Option, Surcharge
from priority_operator.planner.search.scope import Scope
from priority_operator.planner.shields.allowance import charged_pdb, is_past_pdb
from priority_operator.planner.shields.victim_info import victim_infos


class Tag(NamedTuple):
    """The costs of a victim that depend on the other victims."""

    ties: Ties | None
    prepaid: float  # the part of its units' cost that is in its option's cost already
    wait: float  # only the longest is paid
    pdb: str  # one that has disruptions left, but that several victims together may break


class Pricing:
    def __init__(self, draft: Draft, pod: Pod, rows: Ints, scope: Scope) -> None:
        self._draft, self._scope, self._damage = draft, scope, damage(draft)
        self._kinds = draft.running.template[rows]
        self._index = np.full(len(draft.staying), -1, np.int32)  # by row, its place among the candidates
        self._index[rows] = np.arange(len(rows))
        self._unit_costs = self._damage.unit_costs
        if not scope.gang_size and (served := self._pods_served(pod.template)) is not None:
            self._unit_costs = self._damage.unit_costs_shared_by(served)
        self._prices = self._damage.prices(rows, self._unit_costs, scope.paid)
        self._penalty: Floats | None = self._for_breaking_pdbs(rows) if scope.breaks_pdbs else None
        self.wait_cost = wait_cost_per_second(scope.gang_size or size_of(draft, pod.template))
        self._wait = self._waits(pod, rows)

    def _waits(self, pod: Pod, rows: Ints) -> Floats | None:
        """The shortest wait that any victim causes is the same for all plans, and is left out."""
        draft, graces = self._draft, victim_infos(self._draft).grace
        if not np.ptp(graces[draft.templates.pods > 0]):
            return None
        waits_here = Waits(draft, pod.template, longest_priced_wait(draft, (pod,)))
        seconds = waits_here.with_victims(draft.running.node[rows], graces[self._kinds])
        longer = np.maximum(0, seconds - max(self._scope.longest_grace, seconds.min()))
        waits: Floats = self.wait_cost * longer
        return waits if waits.any() else None

    def _pods_served(self, template: Template) -> Ints | None:
        """By unit, how many waiting pods like this one would each get a member's room. None if only this."""
        draft, pending = self._draft, self._draft.cluster.pending
        units = losses(draft).units
        if not units.memberships or minds_other_pods(template) or uses_devices(draft.cluster, template):
            return None
        shape = template.priority, template.placement, template.requests
        alike = draft.memo(
            ("alike", *shape[:2], *template.requests.items()),
            lambda: [each for each in pending if (each.priority, each.placement, each.requests) == shape],
        )
        waiting = sum(len(pending[each]) - len(draft.holds.get(each, ())) for each in alike)
        if waiting <= 1:
            return None
        # Count by the resource of which it takes most, since pod slots and the like are seldom what is short.
        scarce = max(template.requests, key=lambda each: draft.nodes.share({each: template.requests[each]}))
        room = draft.templates.requests(scarce)[self._kinds] // template.requests[scarce]
        return np.clip(totals(units.group.unit[self._kinds], room, len(units)), 1, waiting)

    def _for_breaking_pdbs(self, rows: Ints) -> Floats:
        """All ranks are then searched together, so the rank becomes a cost too."""
        info = victim_infos(self._draft)
        costs: Floats = np.unique(info.rank[self._kinds], return_inverse=True)[1] * PRIORITY_STEP_COST
        for index in np.flatnonzero(info.pdb[self._kinds]).tolist():
            costs[index] += BROKEN_PDB_COST * is_past_pdb(self._draft, int(rows[index]))
        return costs

    @cached_property
    def at_best(self) -> tuple[Floats, Floats]:
        """The `costs` and `alone` of the bounds: as if each replacement that may fit elsewhere did."""
        prices = self._prices
        change = -prices.saving * self._damage.replacements.may_fit[self._kinds]
        if self._penalty is not None:
            change += self._penalty
        costs = prices.shares + change
        alone = costs if prices.alone is prices.shares else prices.alone + change
        return costs, alone if self._wait is None else alone + self._wait

    def on_node(self, slot: int, top_rank: int, ceiling: float) -> Ints:
        """A node's candidates, without those of the top rank that alone cost as much as the best plan.

        Lower ranks all stay, since they decide whether a victim of a higher rank is needed at all.
        """
        running = self._draft.running
        rows = np.array(running.on_node[self._draft.nodes.name(slot)])
        rows = rows[self._index[rows] >= 0]
        lower = victim_infos(self._draft).rank[running.template[rows]] < top_rank
        rows = rows[lower | (self.at_best[1][self._index[rows]] < ceiling)]
        return np.array(sorted(rows.tolist(), key=lambda row: running.pod(row).key), np.int64)

    def options(
        self, rows: Ints, reliefs: Iterable[Amounts], caps: Callable[[int], Amounts], ceiling: float
    ) -> list[Option]:
        """For the rows of one node, but for those whose eviction would relieve nothing."""
        draft, prices, index, options = self._draft, self._prices, self._index[rows], []
        kinds, replacements = self._kinds[index], self._damage.replacements
        for row, relief, ties, rank, own, cost, saving, wait in zip(
            rows.tolist(),
            reliefs,
            self._damage.ties(rows, self._scope.paid),
            victim_infos(draft).rank[kinds].tolist(),
            prices.own[index].tolist(),
            prices.shares[index].tolist(),
            (prices.saving[index] * replacements.may_fit[kinds]).tolist(),
            [0.0] * len(rows) if self._wait is None else self._wait[index].tolist(),
            strict=True,
        ):
            if not any(relief):
                continue
            prepaid, pdb = cost - own, ""
            if saving and cost - saving < ceiling and replacements.of(draft.running.pod(row)):
                cost -= saving
            if self._penalty is not None:
                cost, rank = cost + float(self._penalty[self._index[row]]), 0
                pdb = "" if is_past_pdb(draft, row) else charged_pdb(draft, row)
            tag = Tag(ties, prepaid, wait, pdb) if ties or wait or pdb else None
            options.append(Option(row, rank, cost, relief, caps(row), tag))
        return options

    def surcharge(self, options: list[Option]) -> Surcharge | None:
        """What a set of these options costs beyond their sum; None if never anything."""

        def of(chosen: list[Option]) -> float:
            tags = [cast(Tag, each.tag) for each in chosen if each.tag]
            if not tags:
                return 0
            cost = self._damage.together((each.ties for each in tags if each.ties), self._unit_costs)
            cost += max(each.wait for each in tags) - sum(each.prepaid for each in tags)
            if self._scope.breaks_pdbs:
                drawn = Counter(each.pdb for each in tags if each.pdb)
                broken = sum(max(0, drawn[key] - self._draft.pdbs.left(key)) for key in drawn)
                cost += BROKEN_PDB_COST * broken
            return cost

        return of if any(each.tag for each in options) else None
