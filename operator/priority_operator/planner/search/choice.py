"""Chooses the node and the victims for one pod: the lowest rank that will do, then the least damage.

A victim's rank is the highest priority of itself, its replacement and the group that would stop with it.
A DaemonSet's pod ranks above all. For each rank, from the lowest up:
1. Keep the nodes on which the pod would fit with all candidates up to that rank gone.
2. Go through them in the order of a lower bound on their damage (`bounds`).
3. On each, find the cheapest victims (`victims`), until no other node's bound is below the best cost.
"""

from math import inf
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.damage import LAST_REPLICA_COST, PRIORITY_STEP_COST, damage
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.cost.waits import Waits
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Assignment, Refusal
from priority_operator.planner.reasons import Reason, counted
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.search.bounds import promising_nodes
from priority_operator.planner.search.caps import Caps, hard_budgets
from priority_operator.planner.search.obstacles import DeadEnd, explain
from priority_operator.planner.search.options import Option
from priority_operator.planner.search.pricing import Pricing
from priority_operator.planner.search.rivals import Rivals
from priority_operator.planner.search.scope import Scope, candidates
from priority_operator.planner.search.victims import Reserve, cheapest
from priority_operator.planner.shields.allowance import charged_pdb, is_past_pdb
from priority_operator.planner.shields.victim_info import DAEMON_RANK, victim_infos

# Nodes that are searched for a cheaper plan once one is known. They come in the order of their bounds, so a
# later one seldom wins.
NODE_LIMIT = 24
# The bounds cannot see that several victims together are all of a service, so that is worth a longer search.
NODE_LIMIT_BEFORE_AN_OUTAGE = 10 * NODE_LIMIT
# Plans whose room a higher Pending pod would take. After so many, every node that would suit such a rival is
# passed over without a search, or one rival could cost a search on each node of the cluster.
RIVAL_LIMIT = 8
# Seconds. Waits this close count as equal, since deadlines are rounded to the second.
_SAME_WAIT = 2.0


class Choice(NamedTuple):
    assignment: Assignment
    why: str
    cost: float = 0
    fits_now: bool = False


def choose(draft: Draft, pod: Pod, scope: Scope) -> Choice | Refusal:
    """The pod must hold no room in the draft. The draft is left as it was."""
    fit = Fit(draft, pod.template, scope.within)
    if fit.as_is.any():
        return _without_victims(draft, pod, fit.as_is)

    lower, shields, rows = candidates(draft, pod.template, fit, scope)
    templates, rank_of = draft.running.template[rows], victim_infos(draft).rank
    ranks = rank_of[templates]
    tiers = np.unique(rank_of[np.bincount(templates, minlength=len(rank_of)) > 0]).tolist()
    search = _NodeSearch(draft, pod, fit, scope)
    # Where PDBs may be broken, breaking few comes before a low rank, so all ranks are searched together.
    for top_rank in tiers[-1:] if scope.breaks_pdbs else tiers:
        if found := search.among(rows[ranks <= top_rank], top_rank):
            assignment, cost, nodes = found
            return Choice(
                assignment, _why(assignment, nodes, top_rank if top_rank > tiers[0] else None), cost
            )
    return explain(draft, fit, lower, shields, search.dead_ends)


def _why(assignment: Assignment, nodes: int, rank_needed: int | None) -> str:
    if broken := sum(victim.broke_pdb for victim in assignment.victims):
        return f"PodDisruptionBudgets alone blocked it, so {counted(broken, 'pod')} must break one."
    if rank_needed == DAEMON_RANK:
        return "No node could be freed without a DaemonSet's pod."
    lower = (
        "" if rank_needed is None else f"No node could be freed with victims below priority {rank_needed}. "
    )
    if nodes == 1:
        return f"{lower}No other node could be freed at this priority."
    return f"{lower}Of {nodes:,} nodes that could be freed at this priority, this one costs the least damage."


def _without_victims(draft: Draft, pod: Pod, fits: Mask) -> Choice:
    """Prefers the least waiting, and then the tightest fit, which keeps larger gaps whole."""
    slots = np.flatnonzero(fits)
    being_freed = np.isin(slots, draft.running.node[list(draft.leaving)])
    waits = Waits(draft, pod.template).without_victims()[slots] if draft.leaving else np.zeros(len(slots))
    average = draft.nodes.average
    slack = np.sum(
        [
            draft.free(each, pod.priority)[slots] / average[each]
            for each in pod.template.requests
            if each in average
        ],
        0,
    )
    changes_node = slots != draft.nodes.slots.get(pod.nominated, -1)
    best = np.lexsort(
        (draft.nodes.name_order[slots], slack, changes_node, being_freed, np.ceil(waits / _SAME_WAIT))
    )[0]
    why = "Enough room is already being freed." if being_freed[best] else "It fits as things are."
    return Choice(Assignment(pod, draft.nodes.name(slots[best])), why, fits_now=not being_freed[best])


class _NodeSearch:
    def __init__(self, draft: Draft, pod: Pod, fit: Fit, scope: Scope) -> None:
        self._draft, self._pod, self._fit, self._scope = draft, pod, fit, scope
        self.dead_ends: dict[int, DeadEnd] = {}
        self._reserve, self._budgets = Reserve(), hard_budgets(draft, pod.priority, scope)
        self._ceiling = inf  # the cost of the best plan so far

    def among(self, rows: Ints, top_rank: int) -> tuple[Assignment, float, int] | None:
        """The best assignment with victims from these rows, its cost, and how many nodes had enough."""
        draft, running = self._draft, self._draft.running
        nodes = self._fit.fits_without(rows)
        if not nodes.any():
            return None
        rows = rows[nodes[running.node[rows]]]
        pricing = Pricing(draft, self._pod, rows, self._scope)
        rivals = Rivals(draft, self._pod.template, self._scope.serves_rivals)
        open_nodes = nodes.copy()
        best: tuple[int, list[Option]] | None = None
        searches = lost = 0
        for slot in promising_nodes(draft, self._fit, nodes, rows, *pricing.at_best, lambda: self._ceiling):
            found = (
                self._search(slot, pricing.on_node(slot, top_rank, self._ceiling), pricing)
                if open_nodes[slot]
                else None
            )
            if found and (rival := rivals.taker(slot, [each.row for each in found[0]])):
                lost += 1
                taken = (
                    open_nodes & rivals.contested_by(rival, rows) if lost >= RIVAL_LIMIT else nodes & False
                )
                taken[slot] = True
                self.dead_ends |= dict.fromkeys(
                    np.flatnonzero(taken).tolist(), DeadEnd(Reason.Rival, (rival.key,))
                )
                open_nodes &= ~taken
            elif found:
                best, self._ceiling = (slot, found[0]), found[1]
            searches += best is not None and bool(open_nodes[slot])
            takes_a_service_down = LAST_REPLICA_COST <= self._ceiling < PRIORITY_STEP_COST
            if searches > (NODE_LIMIT_BEFORE_AN_OUTAGE if takes_a_service_down else NODE_LIMIT):
                break
        return best and (self._assignment(*best), self._ceiling, int(nodes.sum()))

    def _search(self, slot: int, rows: Ints, pricing: Pricing) -> tuple[list[Option], float] | None:
        self._draft.check_time()
        caps = Caps(self._draft, self._budgets, self._fit, slot, len(rows), self._scope)
        best, ceiling, options = None, self._ceiling, []
        for shortages in self._fit.shortages(slot, rows):
            need, reliefs = zip(*shortages, strict=True)
            options = pricing.options(rows, zip(*reliefs, strict=True), caps.of, ceiling)
            surcharge = pricing.surcharge(options)
            if found := cheapest(options, need, tuple(caps.room), ceiling, surcharge, self._reserve):
                best, ceiling = found
        if best is None and ceiling == inf:
            self.dead_ends[slot] = caps.tightest(options)
        return (self._needed(slot, best), ceiling) if best else None

    def _needed(self, slot: int, chosen: list[Option]) -> list[Option]:
        """Drops needless victims: those that free one set of devices may include fewer that free another."""
        if any(check.exact for check in self._fit.relievable):
            for spared in sorted(chosen, key=lambda each: (-each.rank, -each.cost)):
                rest = [each for each in chosen if each is not spared]
                if not self._fit.failure(slot, [each.row for each in rest]):
                    chosen = rest
        return chosen

    def _assignment(self, slot: int, chosen: list[Option]) -> Assignment:
        draft, victims = self._draft, []
        rows = [each.row for each in sorted(chosen, key=lambda each: (each.rank, each.cost))]
        described = losses(draft).victims(rows)
        elsewhere = list(map(damage(draft).replacements.of, (each.pod for each in described)))
        with draft.trial():
            for row, victim, node in zip(rows, described, elsewhere, strict=True):
                info, pdb = victim_infos(draft).at(row), charged_pdb(draft, row)
                breaks = self._scope.breaks_pdbs and is_past_pdb(draft, row)
                victims.append(
                    replace(
                        victim,
                        moves_to=node,
                        pdb=pdb,
                        policies=info.terms.policies,
                        broke_pdb=breaks,
                        placeholder=info.placeholder,
                    )
                )
                if self._scope.breaks_pdbs:
                    draft.evict(victims[-1])
        return Assignment(self._pod, draft.nodes.name(slot), tuple(victims))
