"""Chooses the node and the victims for one pod: the lowest rank that will do, then the least damage.

A victim's rank is the highest priority of itself, its replacement and the group that would stop with it.
A DaemonSet's pod ranks above all. `nodes` is asked for each rank in turn, from the lowest up.
"""

from typing import NamedTuple

import numpy as np

from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.search import cheapest_with_moves
from priority_operator.planner.plan import Assignment, Refusal
from priority_operator.planner.reasons import counted
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.search.free_room import best_free_node
from priority_operator.planner.search.nodes import NodeSearch
from priority_operator.planner.search.obstacles import explain
from priority_operator.planner.search.scope import Scope, candidates
from priority_operator.planner.shields.victim_info import DAEMON_RANK, victim_infos


class Choice(NamedTuple):
    assignment: Assignment
    why: str
    cost: float = 0
    fits_now: bool = False


def choose(draft: Draft, pod: Pod, scope: Scope) -> Choice | Refusal:
    """The pod must hold no room in the draft. The draft is left as it was."""
    fit = Fit(draft, pod.template, scope.within)
    if fit.as_is.any():
        slot, being_freed = best_free_node(draft, pod, fit.as_is)
        why = "Enough room is already being freed." if being_freed else "It fits as things are."
        return Choice(Assignment(pod, draft.nodes.name(slot)), why, fits_now=not being_freed)
    if scope.moves:  # a replacement must not wait for the victims of a plan that waits for it
        fit.possible &= ~draft.nodes_with_places()

    lower, shields, rows = candidates(draft, pod.template, fit, scope)
    templates, rank_of = draft.running.template[rows], victim_infos(draft).rank
    ranks = rank_of[templates]
    tiers = np.unique(rank_of[np.bincount(templates, minlength=len(rank_of)) > 0]).tolist()
    if scope.moves and (
        found := cheapest_with_moves(draft, pod, fit, scope, [(rank, rows[ranks <= rank]) for rank in tiers])
    ):
        return Choice(found.assignment, _why_with_moves(found.assignment), found.cost)
    search = NodeSearch(draft, pod, fit, scope)
    # Where PDBs may be broken, breaking few comes before a low rank, so all ranks are searched together.
    for top_rank in tiers[-1:] if scope.breaks_pdbs else tiers:
        if found := search.among(rows[ranks <= top_rank], top_rank):
            why = _why(
                found.assignment, found.nodes, top_rank if top_rank > tiers[0] else None, scope.breaks_pdbs
            )
            return Choice(found.assignment, why, found.cost)
    return explain(draft, pod.template, fit, lower, shields, search.dead_ends)


def _why_with_moves(assignment: Assignment) -> str:
    moves = sum(each.move is not None for each in assignment.victims)
    if moves == len(assignment.victims):
        return f"The room was scattered, and {counted(moves, 'move')} can gather it."
    return "No node could be freed by moves alone; with them, this one costs the least damage."


def _why(assignment: Assignment, nodes: int, rank_needed: int | None, overrides: bool) -> str:
    if broken := sum(victim.broke_pdb for victim in assignment.victims):
        cause = (
            "PodDisruptionBudgets alone blocked it" if overrides else "A policy ignores PodDisruptionBudgets"
        )
        return f"{cause}, so {counted(broken, 'pod')} must break one."
    if rank_needed == DAEMON_RANK:
        return "No node could be freed without a DaemonSet's pod."
    lower = (
        "" if rank_needed is None else f"No node could be freed with victims below priority {rank_needed}. "
    )
    if nodes == 1:
        return f"{lower}No other node could be freed at this priority."
    return f"{lower}Of {nodes:,} nodes that could be freed at this priority, this one costs the least damage."
