"""Chooses together the jobs that a gang ends, since one lost job may free many nodes.

An opening is the room for one more member on a node, and needs some units and lone pods gone. Taking the
cheapest union of enough openings is NP-hard, so this is a bounded, seeded local search. Its answer only
steers the member-by-member choice, which holds each pod to every rule.
"""

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask, totals
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.damage import damage
from priority_operator.planner.devices.needs import fewest_devices
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.search.scope import Scope, candidates
from priority_operator.planner.shields.victim_info import victim_infos

_STEP_LIMIT = 4000
_CELL_LIMIT = 12_000_000  # pairs of an opening and an item, summed over all steps
_PER_NODE_LIMIT = 16


class JobsToEnd:
    def __init__(self, draft: Draft, pod: Pod, scope: Scope, hopeful: bool = False) -> None:
        """Hopeful openings reckon that all pods of a unit will be of use, and not only those on one node."""
        template, running = pod.template, draft.running
        fit = Fit(draft, template)
        rows = candidates(draft, template, fit, scope).rows
        unit_costs = damage(draft).unit_costs
        prices = damage(draft).prices(rows)
        self._unit_count = len(unit_costs)
        # An item is what is paid for once: a unit, or else a pod.
        ends = prices.alone > prices.own
        items = np.where(ends, prices.unit, self._unit_count + np.arange(len(rows)))
        self._cost: Floats = np.concatenate([unit_costs, prices.own])

        # On each node, pods go by rank and then by price, until one more member fits.
        useful = np.zeros(len(rows))
        for check in fit.relievable:
            assert check.relief
            useful += (
                check.relief(rows)
                / np.maximum(1, check.excess[running.node[rows]])
                * (check.excess[running.node[rows]] > 0)
            )
        useful += 1e-6 * sum(
            draft.templates.requests(name)[running.template[rows]] / amount
            for name, amount in template.requests.items()
        )
        ranks = victim_infos(draft).rank[running.template[rows]]
        shares = self._cost[items] / np.bincount(items)[items] if hopeful else prices.shares
        order = np.lexsort((items, shares / useful, ranks, running.node[rows]))
        rows, items, ranks = rows[order], items[order], ranks[order]
        on = running.node[rows]
        first = np.searchsorted(on, on)
        before, after = _members_that_fit(draft, pod, fit, rows, first)
        gained = np.diff(after, prepend=0)
        gained[first == np.arange(len(rows))] = (after - before[on])[first == np.arange(len(rows))]

        last = np.flatnonzero(gained > 0)
        self._free = before
        self._node, self._rank, self._room = on[last], ranks[last], gained[last]
        lengths = last - first[last] + 1
        opening = np.repeat(np.arange(len(last)), lengths)
        needed = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths - first[last], lengths)
        self._opening, self._item = np.divmod(
            np.unique(opening * len(self._cost) + items[needed]), len(self._cost)
        )
        self._members = after[last] - before[self._node]  # with all earlier openings of its node

    def best_domains(self, domains: Ints, count: int, most: int) -> list[Mask]:
        """The topology domains that could take this many members, the likely cheapest first."""
        alone = np.bincount(self._opening, self._cost[self._item], len(self._node)) / self._members
        free = totals(domains, self._free, len(domains) + 1)
        enough = free + totals(domains[self._node], self._room, len(free)) >= count
        estimates = []
        for domain in (np.flatnonzero(enough[1:]) + 1).tolist():
            inside = np.flatnonzero(domains[self._node] == domain)
            inside = inside[np.lexsort((alone[inside], self._rank[inside]))]
            taken = inside[np.cumsum(self._room[inside]) - self._room[inside] < count - free[domain]]
            estimates.append(
                (self._rank[taken].max(initial=-(2**32)), (alone * self._room)[taken].sum(), domain)
            )
        return [domains == domain for *_, domain in sorted(estimates)[:most]]

    def units_to_end(self, count: int, within: Mask | None) -> Mask | None:
        """None where no unit is worth it, or the openings are too few."""
        usable = np.ones(len(self._node), bool) if within is None else within[self._node]
        count -= int(self._free.sum() if within is None else self._free[within].sum())
        by_rank = np.flatnonzero(usable)[np.argsort(self._rank[usable], kind="stable")]
        enough = by_rank[np.cumsum(self._room[by_rank]) >= count]
        if count <= 0 or not len(enough) or not np.any(self._item < self._unit_count):
            return None
        top = self._rank[enough[0]]
        usable &= self._rank <= top
        pairs = usable[self._opening]
        items, item = np.unique(self._item[pairs], return_inverse=True)
        opening = (np.cumsum(usable) - 1)[self._opening[pairs]]
        search = _UnionSearch(opening, item, self._cost[items], self._room[usable], count)
        chosen = items[search.run(forced=self._rank[usable] < top)]
        paid = np.zeros(self._unit_count, bool)
        paid[chosen[chosen < self._unit_count]] = True
        return paid if paid.any() else None


def _members_that_fit(draft: Draft, pod: Pod, fit: Fit, rows: Ints, first: Ints) -> tuple[Ints, Ints]:
    """For each node as it is; and for each row, once it and the earlier rows of its node are gone."""
    template, on = pod.template, draft.running.node[rows]
    placement = template.placement
    most = 1 if placement.anti_affinity or placement.ports else _PER_NODE_LIMIT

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


class _UnionSearch:
    """Builds a solution greedily, and then again and again takes a part of it back and builds on."""

    def __init__(self, opening: Ints, item: Ints, cost: Floats, room: Ints, count: int) -> None:
        self._opening, self._item, self._cost, self._room, self._count = opening, item, cost, room, count
        self._starts = np.searchsorted(opening, np.arange(len(room) + 1))
        self._uses = np.bincount(item, minlength=len(cost))
        self._steps = min(_STEP_LIMIT, 30 * len(room), _CELL_LIMIT // len(item))
        self._random = np.random.default_rng(0)

    def run(self, forced: Mask) -> Mask:
        """The items to pay for. Those of the forced openings, of a lower rank, go in any case."""
        base = np.zeros(len(self._cost), bool)
        base[self._item[forced[self._opening]]] = True
        best = current = self._completed(base, base, self._cost)
        while self._steps > 0:
            self._steps -= 1
            kept = base | (
                current & (self._random.random(len(base)) > self._random.choice((0.1, 0.3, 0.6, 1)))
            )
            # An item that many openings share looks cheaper to a random degree.
            hope = self._random.random() * self._random.random(len(base))
            trial = self._completed(
                kept, base, self._cost / (1 + hope * (np.minimum(self._uses, self._count) - 1))
            )
            if self._cost[trial].sum() <= self._cost[best].sum() * 1.03:
                current = trial
            if self._cost[trial].sum() < self._cost[best].sum():
                best = trial
        return best

    def _open(self, paid: Mask) -> Mask:
        is_open: Mask = np.bincount(self._opening, ~paid[self._item], len(self._room)) == 0
        return is_open

    def _completed(self, paid: Mask, base: Mask, prices: Floats) -> Mask:
        paid = paid.copy()
        while True:
            self._steps -= 1
            left = np.bincount(self._opening, np.where(paid, 0, prices)[self._item], len(self._room))
            missing = self._count - self._room[left == 0].sum()
            if missing <= 0:
                break
            per_member = np.where(left == 0, np.inf, left / np.minimum(self._room, missing))
            # Far from the goal several are taken at once, or a large gang would use up all steps in one pass.
            several = min(1 + missing // (16 * self._room.max()), np.count_nonzero(left))
            for each in np.argpartition(per_member, several - 1)[:several].tolist():
                paid[self._item[self._starts[each] : self._starts[each + 1]]] = True
        return self._trimmed(paid, base)

    def _trimmed(self, paid: Mask, base: Mask) -> Mask:
        """Drops the dearest items that enough openings do without."""
        while True:
            self._steps -= 1
            room = self._room * self._open(paid)
            at_stake = np.bincount(self._item, room[self._opening], len(paid))
            paid &= base | (at_stake > 0)
            spare = np.flatnonzero(paid & ~base & (at_stake <= room.sum() - self._count))
            if not len(spare):
                return paid
            paid[spare[np.argmax(self._cost[spare])]] = False
