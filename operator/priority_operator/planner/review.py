"""Checks a plan in flight against the cluster as it is now."""

from contextlib import ExitStack

from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft, stuck
from priority_operator.planner.eligibility import left_alone, objection
from priority_operator.planner.fit import Fit
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rivals import Rivals
from priority_operator.planner.shields import own_shields
from priority_operator.policy.terms import terms_of

STUCK = "a victim is still terminating long after its grace period"
ROOM_TAKEN = "the room was taken"
COUNTS_ON_ANOTHER = "it counts on evictions that another plan has yet to make"


def flaw(draft: Draft, plan: Plan) -> str:
    """Why a plan of the draft no longer stands, in words that its pod's owner may read; empty if it does."""
    cluster = draft.cluster
    pod = cluster.current(plan.pod)
    if pod is None:
        return "the pod is gone"
    reason = left_alone(cluster, pod, behind_shortage=True)
    # Once victims are gone the scheduler's message may change, and the room should stay held.
    if reason and (reason is not Reason.NoShortage or not all(victim.evicted for victim in plan.victims)):
        return reason.value
    if plan.node not in cluster.nodes:
        return "the node is gone"
    with draft.without(plan) as rows:
        fit, slot = Fit(draft, pod.template), draft.nodes.slots[plan.node]
        check = fit.failure(slot, rows)
        if check is None:
            return _reason_to_spare(draft, pod, fit, slot, rows) if rows else ""
    if any(stuck(each, draft.now) for victim in plan.victims if (each := cluster.current(victim.pod))):
        return STUCK
    return ROOM_TAKEN if check.reason is Reason.Insufficient else check.reason.value


def _reason_to_spare(draft: Draft, pod: Pod, fit: Fit, slot: int, rows: list[int]) -> str:
    """Victims that still run must all be evictable, and each of them needed."""
    terms = terms_of(draft.cluster, pod.template)
    if refusal := objection(draft.cluster, pod, terms, draft.now):
        return refusal.reason.value
    if terms.observed:
        return Reason.OnlyObserved.value
    if not fit.keeps_enough(slot, rows):
        return Reason.NeededByAffinity.value
    for shield in own_shields(draft, pod.template, terms, fit):
        if shield.rows[rows].any():
            return shield.reason.value
    if fit.as_is.any():
        return "there is now room without an eviction"
    if not _fits_by_itself(draft, pod, slot, rows):
        return COUNTS_ON_ANOTHER
    if any(fit.failure(slot, [row for row in rows if row != spared]) is None for spared in rows):
        return "a victim can now be spared"
    return Reason.Rival.value if Rivals(draft, pod.template).taker(slot, rows) else ""


def _fits_by_itself(draft: Draft, pod: Pod, slot: int, rows: list[int]) -> bool:
    """Any plan whose victims still run may yet be withdrawn, and the pod must fit then too."""
    node, placement = draft.nodes.name(slot), pod.template.placement
    looks_further = (
        placement.anti_affinity or placement.spread or pod.template.claims or draft.templates.repellers
    )
    unsettled = [
        each
        for each in draft.plans
        if (looks_further or each.node == node) and each.pod.uid != pod.uid and draft.still_running(each)
    ]
    with ExitStack() as lifted:
        for each in unsettled:
            lifted.enter_context(draft.without(each) if each.node == node else draft.sparing(each))
        return not unsettled or Fit(draft, pod.template).failure(slot, rows) is None
