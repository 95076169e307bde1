"""Whether the moves that a plan has yet to finish still stand, and which could start now."""

from collections.abc import Sequence

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.movers import movable_templates
from priority_operator.planner.moves.places import as_newcomer, awaiting_victims, open_nodes
from priority_operator.planner.plan import Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.planner.search.free_room import best_free_node
from priority_operator.policy.terms import moves_for


def why_not_move(draft: Draft, plan: Plan, moves: Sequence[Victim]) -> Reason | None:
    """Takes victims of the plan that still run."""
    if moves and moves_for(draft.cluster, plan.pods) == "Never":
        return Reason.NotMovable
    for victim in moves:
        row, allowed = draft.running.rows[victim.pod.uid], movable_templates(draft, plan.priority)
        if not (allowed.started_first if victim.starts_first else allowed.evicted_first)[
            draft.running.template[row]
        ]:
            return Reason.NotMovable
        replacement = draft.unseen.replacements.get(victim.pod.uid)
        if replacement and draft.running.rows.get(replacement.uid) in draft.victims:
            return Reason.NoPlace
    return None


def lost_place(draft: Draft, plan: Plan, moves: Sequence[Victim]) -> tuple[str, str] | None:
    """The UID of a victim whose planned place is taken, and another node for it, which may be empty."""
    for victim in moves:
        replacement = draft.unseen.replacements.get(victim.pod.uid)
        if victim.move and not (replacement and replacement.placed):
            with draft.trial():
                draft.release_place(victim.pod)
                fits = _places(draft, plan, victim)
                if not (fits & draft.nodes.named((victim.move.node,))).any():
                    fits &= ~awaiting_victims(draft)
                    slot = (
                        best_free_node(draft, as_newcomer(draft, victim.pod), fits)[0] if fits.any() else None
                    )
                    return victim.pod.uid, "" if slot is None else draft.nodes.name(slot)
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
                fits = _places(draft, plan, victim)
                if victim.move and victim.move.held:
                    fits &= draft.nodes.named((victim.move.node,))
                counts[victim.pod.uid] = int(np.count_nonzero(fits))
    return counts


def _places(draft: Draft, plan: Plan, victim: Victim) -> Mask:
    row = draft.running.rows[victim.pod.uid]
    with draft.trial():
        if victim.starts_first:  # every victim beside it still runs when its replacement is bound
            for each in draft.running.on_node[victim.pod.node]:
                if each in draft.victims:
                    draft.spare(each)
        fits = open_nodes(draft, draft.running.pod(row), victim.starts_first)
    return fits & ~draft.nodes.named(tuple(each.node for each in plan.assignments))
