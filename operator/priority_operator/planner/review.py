"""Checks a plan in flight against the cluster as it is now."""

from collections.abc import Iterable

from priority_operator.model.pods import Pod, Template
from priority_operator.planner.draft import Draft, stuck
from priority_operator.planner.eligibility import left_alone, objection
from priority_operator.planner.fit import Fit
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Obstacle, Reason
from priority_operator.planner.rivals import Rivals
from priority_operator.planner.shields import own_shields
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.terms import terms_of

STUCK = "a victim is still terminating long after its grace period"
DETACHING = Reason.AttachLimit.value


def flaw(cluster: Cluster, now: float, plan: Plan, others: Iterable[Plan]) -> str:
    """Why the plan no longer stands, in words that the preemptor's owner may read; empty if it does.

    Victims that are still running must also be evictable, and each of them needed.
    """
    pod = cluster.current(plan.pod)
    if pod is None:
        return "the pod is gone"
    terms = terms_of(cluster, pod.template)
    if reason := left_alone(cluster, pod, behind_shortage=True):
        return reason.value
    if plan.node not in cluster.nodes:
        return "the node is gone"
    victims = [current for victim in plan.victims if (current := cluster.current(victim.pod))]
    rows = [cluster.running.rows[each.uid] for each in victims if not each.deadline and not each.finished]

    draft = _draft_around(cluster, now, pod, plan.node, others)
    fit, slot = Fit(draft, pod.template), draft.nodes.slots[plan.node]
    if any(not draft.staying[row] for row in rows):
        return "another plan has the same victim"
    if check := fit.failure(slot, rows):
        if any(stuck(each, now) for each in victims):
            return STUCK
        return (
            "the room was taken" if check.reason is Reason.Insufficient else Obstacle(check.reason).describe()
        )
    if not rows:
        return ""

    if refusal := objection(cluster, pod, terms, now):
        return refusal.reason.value
    if terms.observed:
        return "the pod is under an Observe policy"
    if not fit.keeps_enough(slot, rows):
        return Reason.NeededByAffinity.value
    for shield in own_shields(draft, pod.template, terms, fit):
        if shield.rows[rows].any():
            return shield.reason.value
    if any(fit.failure(slot, [row for row in rows if row != spared]) is None for spared in rows):
        return "a victim can now be spared"
    if fit.as_is.any() and _room_elsewhere(cluster, now, pod, others):
        return "there is now room without an eviction"
    return Reason.Rival.value if Rivals(draft, pod.template).taker(slot, rows) else ""


def _draft_around(cluster: Cluster, now: float, pod: Pod, node: str, others: Iterable[Plan]) -> Draft:
    """Leaves out plans that cannot bear on this node, which keeps a burst's reviews linear."""
    everything = _reaches_past_node(pod.template)

    def matters(other: Pod, place: str) -> bool:
        if other.uid == pod.uid:
            return False
        return (
            everything or place == node or other.priority > pod.priority or _reaches_past_node(other.template)
        )

    plans = [each for each in others if matters(each.pod, each.node)]
    nominated = [each for each in cluster.nominated.values() if matters(each, each.nominated)]
    return Draft(cluster, now, plans, nominated=nominated)


def _room_elsewhere(cluster: Cluster, now: float, pod: Pod, others: Iterable[Plan]) -> bool:
    draft = Draft(cluster, now, others)
    draft.release(pod)
    return bool(Fit(draft, pod.template).as_is.any())


def _reaches_past_node(pod: Template) -> bool:
    placement = pod.placement
    return bool(placement.affinity or placement.anti_affinity or placement.spread or pod.claims)
