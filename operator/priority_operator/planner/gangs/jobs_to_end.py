"""Chooses together the jobs that a gang ends, since one lost job may free many nodes.

On each node the lower pods are lined up, cheapest first. Wherever the pods so far leave room for one more
member, that is a *seat*. A seat costs the *items* that must go for it: lone pods, and whole units (groups and
Jobs). Seats on several nodes may share a unit, which is paid for once. The cheapest items that clear enough
seats are NP-hard to find, so `cheapest_seats.py` searches within bounds.

The answer only steers the member-by-member choice in `placement.py`, which holds each pod to every rule.
"""

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask, totals
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.damage import damage
from priority_operator.planner.devices.needs import fewest_devices
from priority_operator.planner.draft import Draft
from priority_operator.planner.gangs.cheapest_seats import SeatSearch
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.rules.topology import term_matches
from priority_operator.planner.search.scope import Scope, candidates
from priority_operator.planner.shields.victim_info import victim_infos

# Seats counted on one node. GPU nodes have 8 or 16 devices, and the items of a node's seats grow with the
# square of this. More members than that are still placed there, only without this module's advice.
_SEATS_PER_NODE = 16
# Orders, by size, the pods that free nothing which the first member lacks: later members may need them gone.
_TIE_BREAK = 1e-6


class JobsToEnd:
    def __init__(self, draft: Draft, pod: Pod, scope: Scope, wide_jobs_first: bool = False) -> None:
        """`wide_jobs_first` spreads a unit's cost over all its pods, and not only over those on one node."""
        template, running = pod.template, draft.running
        fit = Fit(draft, template)
        rows = candidates(draft, template, fit, scope).rows
        unit_costs = damage(draft).unit_costs
        prices = damage(draft).prices(rows)
        self._unit_count, self._check_time = len(unit_costs), draft.check_time
        # An item is what is paid for once: a unit, or else a pod.
        ends = prices.alone > prices.own
        items = np.where(ends, prices.unit, self._unit_count + np.arange(len(rows)))
        self._cost: Floats = np.concatenate([unit_costs, prices.own])

        # On each node, pods go by rank and then by price, until one more member fits.
        # A pod is as useful as the share of the node's shortage that it makes up for.
        useful = np.zeros(len(rows))
        for check in fit.relievable:
            assert check.relief
            useful += (
                check.relief(rows)
                / np.maximum(1, check.excess[running.node[rows]])
                * (check.excess[running.node[rows]] > 0)
            )
        useful += _TIE_BREAK * sum(
            draft.templates.requests(name)[running.template[rows]] / amount
            for name, amount in template.requests.items()
        )
        ranks = victim_infos(draft).rank[running.template[rows]]
        shares = self._cost[items] / np.bincount(items)[items] if wide_jobs_first else prices.shares
        order = np.lexsort((items, shares / useful, ranks, running.node[rows]))
        rows, items, ranks = rows[order], items[order], ranks[order]
        on = running.node[rows]
        first = np.searchsorted(on, on)  # for each row, where its node's line starts
        before, after = _members_that_fit(draft, pod, fit, rows, first)
        gained = np.diff(after, prepend=0)
        gained[first == np.arange(len(rows))] = (after - before[on])[first == np.arange(len(rows))]

        # A seat needs the pods from the start of its node's line up to `last`. Each distinct pair of a seat
        # and one of its items becomes an entry of `_seat` and `_item`.
        last = np.flatnonzero(gained > 0)
        self._free = before
        self._node, self._rank, self._room = on[last], ranks[last], gained[last]
        lengths = last - first[last] + 1
        seat = np.repeat(np.arange(len(last)), lengths)
        needed = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths - first[last], lengths)
        self._seat, self._item = np.divmod(np.unique(seat * len(self._cost) + items[needed]), len(self._cost))
        self._members = after[last] - before[self._node]  # with all earlier seats of its node

    def best_domains(self, domains: Ints, count: int, limit: int, *, or_most: bool) -> list[Mask]:
        """The topology domains that could take this many members, the likely cheapest first.

        With `or_most`, if none could: all of them, those with the most seats first.
        """
        alone = np.bincount(self._seat, self._cost[self._item], len(self._node)) / self._members
        free = totals(domains, self._free, len(domains) + 1)
        seats = free + totals(domains[self._node], self._room, len(free))
        enough = seats >= count
        if or_most and not enough[1:].any():
            present = np.unique(domains[domains > 0])
            return [domains == each for each in present[np.argsort(-seats[present], kind="stable")][:limit]]
        estimates = []
        for domain in (np.flatnonzero(enough[1:]) + 1).tolist():
            inside = np.flatnonzero(domains[self._node] == domain)
            inside = inside[np.lexsort((alone[inside], self._rank[inside]))]
            taken = inside[np.cumsum(self._room[inside]) - self._room[inside] < count - free[domain]]
            estimates.append(
                (
                    self._rank[taken].max(initial=np.iinfo(np.int64).min),
                    (alone * self._room)[taken].sum(),
                    domain,
                )
            )
        return [domains == domain for *_, domain in sorted(estimates)[:limit]]

    def units_to_end(self, count: int, within: Mask | None) -> Mask | None:
        """The units to end for this many members. None where no unit is worth it, or seats are too few."""
        usable = np.ones(len(self._node), bool) if within is None else within[self._node]
        count -= int(self._free.sum() if within is None else self._free[within].sum())
        by_rank = np.flatnonzero(usable)[np.argsort(self._rank[usable], kind="stable")]
        enough = by_rank[np.cumsum(self._room[by_rank]) >= count]
        if count <= 0 or not len(enough) or not np.any(self._item < self._unit_count):
            return None
        top = self._rank[enough[0]]  # the lowest rank that will do
        usable &= self._rank <= top
        pairs = usable[self._seat]
        items, item = np.unique(self._item[pairs], return_inverse=True)
        seat = (np.cumsum(usable) - 1)[self._seat[pairs]]
        search = SeatSearch(seat, item, self._cost[items], self._room[usable], count)
        chosen = items[search.run(self._rank[usable] < top, self._check_time)]
        paid = np.zeros(self._unit_count, bool)
        paid[chosen[chosen < self._unit_count]] = True
        return paid if paid.any() else None


def _members_that_fit(draft: Draft, pod: Pod, fit: Fit, rows: Ints, first: Ints) -> tuple[Ints, Ints]:
    """For each node as it is; and for each row, once it and the earlier rows of its node are gone."""
    template, on = pod.template, draft.running.node[rows]
    placement = template.placement
    apart = any(term_matches(draft, term, template.namespace, template) for term in placement.anti_affinity)
    most = 1 if apart or placement.ports else _SEATS_PER_NODE

    def so_far(amounts: Ints) -> Ints:
        sums = np.cumsum(amounts.astype(np.int64))
        running_total: Ints = sums - (sums - amounts)[first]
        return running_total

    before, after = np.where(fit.as_is, most, 0), np.full(len(rows), most)
    for name, amount in template.requests.items():
        free = draft.free(name, pod.priority)
        before = np.minimum(before, free // amount)
        after = np.minimum(
            after, (free[on] + so_far(draft.templates.requests(name)[draft.running.template[rows]])) // amount
        )
    for check in fit.relievable:
        if check.relief and check.reason is Reason.DevicesInUse:
            amount = max(1, fewest_devices(draft.cluster, template))
            before = np.minimum(before, 1 + -check.excess // amount)
            after = np.minimum(after, 1 + (so_far(check.relief(rows)) - check.excess[on]) // amount)
        elif check.relief and check.reason is not Reason.Insufficient:
            after[so_far(check.relief(rows)) < check.excess[on]] = 0
    return np.maximum(0, before), np.maximum(0, after)
