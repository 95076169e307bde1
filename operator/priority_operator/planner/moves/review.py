"""Whether the moves that a plan has yet to finish still stand, and which could start now."""

from collections.abc import Sequence

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.movers import movable_templates
from priority_operator.planner.moves.places import open_nodes
from priority_operator.planner.plan import Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.policy.terms import moves_for


def why_not_move(draft: Draft, plan: Plan, moves: Sequence[Victim]) -> Reason | None:
    """Takes victims of the plan that still run. The scheduler picks the node, so any place will do."""
    if moves and moves_for(draft.cluster, plan.pods) == "Never":
        return Reason.NotMovable
    for victim in moves:
        row, allowed = draft.running.rows[victim.pod.uid], movable_templates(draft, plan.priority)
        if not (allowed.started_first if victim.starts_first else allowed.evicted_first)[
            draft.running.template[row]
        ]:
            return Reason.NotMovable
        if replacement := draft.unseen.replacements.get(victim.pod.uid):
            if draft.running.rows.get(replacement.uid) in draft.victims:
                return Reason.NoPlace
            if replacement.placed:
                continue
        with draft.trial():
            draft.release_place(victim.pod)
            if not _places(draft, plan, victim).any():
                return Reason.NoPlace
    return None


def free_places(draft: Draft, plan: Plan, moves: Sequence[Victim]) -> dict[str, int]:
    """By UID, on how many nodes each replacement fits this very moment.

    One that had to wait for its room could have the scheduler preempt for it.
    """
    counts = {}
    with draft.trial():
        draft.count_none_as_gone()
        for victim in moves:  # the scheduler does not know of these places, so each may take the other's
            if victim.move and not victim.move.held:
                draft.release_place(victim.pod)
        for victim in moves:
            with draft.trial():
                draft.release_place(victim.pod)
                counts[victim.pod.uid] = int(np.count_nonzero(_places(draft, plan, victim)))
    return counts


def _places(draft: Draft, plan: Plan, victim: Victim) -> Mask:
    assert victim.move
    row = draft.running.rows[victim.pod.uid]
    with draft.trial():
        if victim.starts_first:  # every victim beside it still runs when its replacement is bound
            for each in draft.running.on_node[victim.pod.node]:
                if each in draft.victims:
                    draft.spare(each)
        fits = open_nodes(draft, draft.running.pod(row), victim.starts_first)
    if victim.move.held:
        return fits & draft.nodes.named((victim.move.node,))
    return fits & ~draft.nodes.named(tuple(each.node for each in plan.assignments))
