"""Finds the node on which some candidates make room for a pod at the least damage.

1. Keep the nodes on which the pod would fit with all the candidates gone.
2. Go through them in the order of a lower bound on their damage (`bounds`).
3. On each, find the cheapest victims (`victims`), until no other node's bound is below the best cost.
"""

from math import inf
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from priority_operator.model.arrays import Ints
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.damage import LAST_REPLICA_COST, PRIORITY_STEP_COST, damage
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Assignment
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.search.bounds import promising_nodes
from priority_operator.planner.search.caps import Caps, hard_budgets
from priority_operator.planner.search.obstacles import DeadEnd
from priority_operator.planner.search.options import Option
from priority_operator.planner.search.pricing import Pricing
from priority_operator.planner.search.rivals import Rivals
from priority_operator.planner.search.scope import Scope
from priority_operator.planner.search.victims import Reserve, cheapest
from priority_operator.planner.shields.allowance import charged_pdb, is_past_pdb
from priority_operator.planner.shields.victim_info import victim_infos

# Nodes that are searched for a cheaper plan once one is known. They come in the order of their bounds, so a
# later one seldom wins.
NODE_LIMIT = 24
# The bounds cannot see that several victims together are all of a service, so that is worth a longer search.
NODE_LIMIT_BEFORE_AN_OUTAGE = 10 * NODE_LIMIT
# Plans whose room a higher Pending pod would take. After so many, every node that would suit such a rival is
# passed over without a search, or one rival could cost a search on each node of the cluster.
RIVAL_LIMIT = 8


class Found(NamedTuple):
    assignment: Assignment
    cost: float
    nodes: int  # how many had enough candidates


class NodeSearch:
    def __init__(self, draft: Draft, pod: Pod, fit: Fit, scope: Scope) -> None:
        self._draft, self._pod, self._fit, self._scope = draft, pod, fit, scope
        self.dead_ends: dict[int, DeadEnd] = {}
        self._reserve, self._budgets = Reserve(), hard_budgets(draft, pod.template, scope)
        self._ceiling = inf  # the cost of the best plan so far

    def among(self, rows: Ints, top_rank: int) -> Found | None:
        draft, running = self._draft, self._draft.running
        nodes = self._fit.fits_without(rows)
        if not nodes.any():
            return None
        rows = rows[nodes[running.node[rows]]]
        pricing = self._pricing(rows)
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
            if (
                searches > (NODE_LIMIT_BEFORE_AN_OUTAGE if takes_a_service_down else NODE_LIMIT)
                or self._is_spent()
            ):
                break
        return best and Found(self._assignment(*best), self._ceiling, int(nodes.sum()))

    # The search with moves changes these three, and adds to the rest.

    def _pricing(self, rows: Ints) -> Pricing:
        return Pricing(self._draft, self._pod, rows, self._scope)

    def _is_spent(self) -> bool:
        return False

    def _needs_pdb(self, row: int) -> bool:
        return True

    def _search(self, slot: int, rows: Ints, pricing: Pricing) -> tuple[list[Option], float] | None:
        self._draft.check_time()
        caps = Caps(self._draft, self._budgets, self._fit, slot, len(rows), self._scope)
        best, ceiling, options = None, self._ceiling, []
        for shortages in self._fit.shortages(slot, rows):
            need, reliefs = zip(*shortages, strict=True)
            options = pricing.options(
                rows, zip(*reliefs, strict=True), lambda row: caps.of(row, self._needs_pdb(row)), ceiling
            )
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
        draft, infos, victims = self._draft, victim_infos(self._draft), []
        ignores = {each.row: bool(infos.ignores_pdbs[draft.running.template[each.row]]) for each in chosen}
        # What a PDB allows goes first to the victims that could not go without it.
        rows = [
            each.row for each in sorted(chosen, key=lambda each: (ignores[each.row], each.rank, each.cost))
        ]
        described = losses(draft).victims(rows)
        elsewhere = list(map(damage(draft).replacements.of, (each.pod for each in described)))
        may_break = self._scope.breaks_pdbs or any(ignores.values())
        with draft.trial():
            for row, victim, node in zip(rows, described, elsewhere, strict=True):
                info = infos.at(row)
                victims.append(
                    replace(
                        victim,
                        fits_on=node,
                        pdb=charged_pdb(draft, row),
                        policies=info.terms.policies,
                        broke_pdb=(self._scope.breaks_pdbs or ignores[row]) and is_past_pdb(draft, row),
                        placeholder=info.placeholder,
                        max_grace=info.terms.max_grace,
                        shared_by_pdbs=info.pdbs if info.pdbs[1:] and not draft.running.starting[row] else (),
                    )
                )
                if may_break:
                    draft.evict(victims[-1], self._pod.priority)
        return Assignment(self._pod, draft.nodes.name(slot), tuple(victims))
