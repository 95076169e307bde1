"""Chooses the node and the victims for one pod: the lowest rank that will do, then the least damage."""

from math import inf

import numpy as np

from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.pods import Pod
from priority_operator.planner.bounds import promising_nodes
from priority_operator.planner.damage import MOVES_FACTOR, damage, lost_work
from priority_operator.planner.disruptions import charged_pdb, disruptions_left
from priority_operator.planner.draft import Draft
from priority_operator.planner.fit import Fit
from priority_operator.planner.obstacles import Blocker, explain
from priority_operator.planner.plan import Plan, Refusal, Victim
from priority_operator.planner.reasons import Reason, counted
from priority_operator.planner.rivals import Rivals
from priority_operator.planner.search import Option, cheapest
from priority_operator.planner.shields import budget_name, lower_priority, own_shields, passing_shields
from priority_operator.planner.victim_info import victim_infos
from priority_operator.policy.terms import Terms

NODE_LIMIT = 24  # exact searches after the first plan is found


def choose(draft: Draft, pod: Pod, terms: Terms) -> Plan | Refusal:
    """The pod must hold no room in the draft. The draft is left as it was."""
    fit = Fit(draft, pod.template)
    if fit.as_is.any():
        return _without_victims(draft, pod, fit.as_is)

    lower = lower_priority(draft, pod.template) & fit.possible[draft.running.node]
    shields = [*passing_shields(draft, pod.template), *own_shields(draft, pod.template, terms, fit)]
    exposed = lower
    for shield in shields:
        exposed = exposed & ~shield.rows
    rows = np.flatnonzero(exposed)
    templates = draft.running.template[rows]
    rank_of = victim_infos(draft).rank
    ranks = rank_of[templates]

    choice = _Choice(draft, pod, fit)
    for top_rank in np.unique(rank_of[np.bincount(templates, minlength=len(rank_of)) > 0]).tolist():
        if plan := choice.among(rows[ranks <= top_rank], top_rank):
            return plan
    return explain(draft, fit, lower, shields, choice.blockers)


def _without_victims(draft: Draft, pod: Pod, fits: Mask) -> Plan:
    """Prefers room that is free now, and then the tightest fit, which keeps larger gaps whole."""
    slots = np.flatnonzero(fits)
    waits = draft.per_node(np.array(draft.leaving, np.int64))[slots] > 0
    average = draft.nodes.average
    slack = np.sum(
        [draft.free(each, pod.priority)[slots] / average[each] for each in pod.template.requests], 0
    )
    moves = slots != draft.nodes.slots.get(pod.nominated, -1)
    best = np.lexsort((draft.nodes.name_order[slots], slack, moves, waits))[0]
    why = "Enough room is already being freed." if waits[best] else "It fits as things are."
    return Plan(pod, draft.nodes.name(slots[best]), fits_now=not waits[best], why=why)


class _Choice:
    def __init__(self, draft: Draft, pod: Pod, fit: Fit) -> None:
        self.draft, self.pod, self.fit = draft, pod, fit
        self.blockers: dict[int, Blocker] = {}
        self._ceiling = inf

    def among(self, rows: Ints, top_rank: int) -> Plan | None:
        draft, running = self.draft, self.draft.running
        nodes = self.fit.fits_without(rows)
        if not nodes.any():
            return None
        rows = rows[nodes[running.node[rows]]]
        allowed = np.zeros(len(running.used), bool)
        allowed[rows] = True
        rivals = Rivals(draft, self.pod.template)
        best: tuple[int, list[Option]] | None = None
        searches = 0
        for slot in promising_nodes(
            draft, self.fit, nodes, rows, damage(draft).at_best(rows), lambda: self._ceiling
        ):
            victims = self._search(
                slot, [row for row in running.on_node[draft.nodes.name(slot)] if allowed[row]]
            )
            if victims and (rival := rivals.taker(slot, [each.row for each in victims])):
                self.blockers[slot] = Blocker(Reason.Rival, (rival,))
            elif victims:
                best, self._ceiling = (slot, victims), sum(each.cost for each in victims)
            searches += best is not None
            if searches > NODE_LIMIT:
                break
        return best and self._plan(*best, top_rank, int(nodes.sum()))

    def _search(self, slot: int, candidates: list[int]) -> list[Option] | None:
        draft, costs, info = self.draft, damage(self.draft), victim_infos(self.draft)
        rows = np.array(sorted(candidates, key=lambda row: draft.running.pod(row).key))
        failing = [check for check in self.fit.relievable if check.excess[slot] > 0]
        reliefs = zip(*(check.relief(rows).tolist() for check in failing if check.relief), strict=True)
        caps = _Caps(draft, self.pod, self.fit, slot, len(rows))
        options = []
        for row, cost, relief in zip(rows.tolist(), costs.staying(rows).tolist(), reliefs, strict=True):
            if any(relief):
                if cost * MOVES_FACTOR < self._ceiling and costs.home(draft.running.pod(row)):
                    cost *= MOVES_FACTOR
                options.append(Option(row, info.at(row).rank, cost, relief, caps.of(row)))
        need = tuple(int(check.excess[slot]) for check in failing)
        victims = cheapest(options, need, tuple(caps.room), self._ceiling)
        if victims is None and self._ceiling == inf:
            self.blockers[slot] = caps.tightest(options)
        return victims

    def _plan(self, slot: int, chosen: list[Option], top_rank: int, nodes: int) -> Plan:
        draft = self.draft
        victims = []
        for option in sorted(chosen, key=lambda each: (each.rank, each.cost)):
            pod = draft.running.pod(option.row)
            victims.append(
                Victim(
                    pod,
                    lost_work(draft.nodes, pod, draft.now),
                    moves_to=damage(draft).home(pod),
                    pdb=charged_pdb(draft, option.row),
                    policies=victim_infos(draft).at(option.row).terms.policies,
                )
            )
        why = (
            f"No node could be freed with victims below priority {top_rank}. "
            f"Of {counted(nodes, 'node')} that could be at that priority, this one costs the least damage."
        )
        return Plan(self.pod, draft.nodes.name(slot), tuple(victims), why=why)


class _Caps:
    """The PDBs, budgets and needed pods that limit how many victims one node can give."""

    def __init__(self, draft: Draft, pod: Pod, fit: Fit, slot: int, candidates: int) -> None:
        self._draft, self._fit, self._slot = draft, fit, slot
        budgets = [(limit, draft.budgets.left(limit, pod.priority)) for limit in draft.budgets.limits]
        self._budgets = [
            (limit, left, draft.budgets.returns_at(limit, pod.priority))
            for limit, left in budgets
            if left < candidates
        ]
        self._indexes: dict[tuple[Blocker, int], int] = {}
        self.room: list[int] = []

    def of(self, row: int) -> tuple[int, ...]:
        draft, caps = self._draft, []
        if not (draft.cluster.pdbs or self._budgets or self._fit.keeps):
            return ()
        if pdb := charged_pdb(draft, row):
            caps.append((Blocker(Reason.PDB, (pdb,)), disruptions_left(draft, pdb)))
        for limit, left, returns_at in self._budgets:
            if limit.cluster_wide or limit.policy in victim_infos(draft).at(row).terms.policies:
                caps.append((Blocker(Reason.Budget, (budget_name(limit),), returns_at), left))
        for keep in self._fit.keeps:
            if keep.templates[draft.running.template[row]]:
                caps.append((Blocker(Reason.NeededByAffinity), int(keep.spare[self._slot])))
        for cap in caps:
            if cap not in self._indexes:
                self._indexes[cap] = len(self.room)
                self.room.append(cap[1])
        return tuple(self._indexes[cap] for cap in caps)

    def tightest(self, options: list[Option]) -> Blocker:
        def overdraft(cap: tuple[Blocker, int]) -> int:
            return sum(self._indexes[cap] in each.caps for each in options) - cap[1]

        return max(self._indexes, key=overdraft, default=(Blocker(Reason.Insufficient), 0))[0]
