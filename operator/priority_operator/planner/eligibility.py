"""The one judgement of whether the operator acts for a Pending pod, and for which others with it."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from priority_operator.model.devices.table import CLASS_RESOURCE
from priority_operator.model.groups import SIZE_LIMIT
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.gangs.members import (
    TIMESTAMP_ROUNDING,
    is_optional,
    leader_without_room,
    pending_followers,
    pending_members,
    short_of_minimum,
    too_large,
    unborn_followers,
    why_not_yet,
)
from priority_operator.planner.plan import Demand, Refusal, refuse
from priority_operator.planner.reasons import Reason
from priority_operator.policy.classes import class_errors
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.priority import enforced, pod_breaches
from priority_operator.policy.terms import terms_of
from priority_operator.policy.tries import paused_until

# The scheduler's message lacks its `preemption:` clause when its preemption plugin is off, but also when it
# did preempt. So we take the plugin to be off only if nothing has shown it on for this many seconds: twice
# the five minutes after which the scheduler tries every Pending pod again.
_PLUGIN_EVIDENCE_LASTS = 600.0
_ASK_AFTER_A_MOVE = (
    5.0  # seconds; a replacement that is still Pending once its move is over gets room as usual
)


def is_managed(cluster: Cluster, template: Template) -> bool:
    """A pod keeps its `Never` when its class is released or deleted, so we must go on serving it."""
    if not template.never_preempts:
        return False
    if priority_class := cluster.classes.get(template.class_name):
        return priority_class.annotated or priority_class.preemption_policy != "Never"
    return template.class_name in cluster.deleted_managed_classes


def why_not_ours(cluster: Cluster, pod: Pod) -> Reason | None:
    """Why a Pending pod is none of our business, if it is not. `NotTried` is the last reason to apply."""
    waiting = pod.waiting
    if not waiting or not pod.queued:
        return Reason.NotQueued
    if pod.template.never_preempts and not is_managed(cluster, pod.template):
        gone = pod.template.class_name and pod.template.class_name not in cluster.classes
        return Reason.ClassGone if gone else Reason.NotManaged
    if waiting.scheduler not in cluster.scheduler_names:
        return Reason.OtherScheduler
    if waiting.nominated and not waiting.nominated_by_us:
        return Reason.NominatedElsewhere
    if not pod.template.never_preempts:
        plugin_seen = cluster.scheduler_preempted_at > waiting.since - _PLUGIN_EVIDENCE_LASTS
        plugin_off = waiting.shortage and not waiting.scheduler_preempts and not plugin_seen
        return None if plugin_off else Reason.SchedulerPreempts
    return None if waiting.since else Reason.NotTried


def is_ours(cluster: Cluster, pod: Pod) -> bool:
    """Whether we make room for it, now or once the scheduler has tried it."""
    return why_not_ours(cluster, pod) in (None, Reason.NotTried)


def why_not_plan(draft: Draft, pod: Pod, *, as_if_adopted: bool = False) -> Refusal | None:
    """Why nothing may be evicted for a pod. One that the scheduler has yet to try can be planned for."""
    cluster, template = draft.cluster, pod.template
    if not as_if_adopted and (reason := why_not_ours(cluster, pod)) and reason is not Reason.NotTried:
        return refuse(reason)
    assert pod.waiting
    stored, terms = cluster.classes.get(template.class_name), terms_of(cluster, template)
    if found := class_errors(template.class_name, template.priority) or (
        stored and class_errors(stored.name, stored.value)
    ):
        return refuse(Reason.FlaggedClass, "; ".join(found.values()))
    if broken := enforced(pod_breaches(cluster, template)):
        return refuse(Reason.BreaksPolicy, names=tuple(policy.name for policy in broken))
    if terms.unreadable:
        return refuse(Reason.UnreadablePolicy, names=terms.unreadable)
    if pod.waiting.unmodelled:
        return refuse(Reason.NotModelled, ", ".join(pod.waiting.unmodelled))
    if not (pod.waiting.since or as_if_adopted) and _needs_a_verdict(template):
        return refuse(Reason.NotTried)
    if any(each.uid == pod.uid for each in draft.unseen.replacements.values()):
        return refuse(Reason.ReplacesMovedPod, until=draft.now + _ASK_AFTER_A_MOVE)
    if terms.observed and not draft.observing:
        return refuse(Reason.OnlyObserved, names=terms.observed)
    if cluster.ledger.failures and draft.now < (until := paused_until(cluster, pod)):
        return refuse(Reason.TriesExhausted, until=until)
    return None


def _needs_a_verdict(template: Template) -> bool:
    """Whether only the scheduler's first try can show that room is what the pod lacks.

    A quota may refuse a claim that is yet to be made, and a scheduler may not serve a DeviceClass by name.
    It also refuses a PodGroup's pods if they differ from it in priority or scheduler name.
    """
    unmade = any(not each.claim for each in template.device_claims)
    by_class_name = any(each.startswith(CLASS_RESOURCE) for each in template.requests)
    return unmade or by_class_name or bool(template.lifecycle.pod_group)


def autoscalers_turn(draft: Draft, pods: Iterable[Pod]) -> Refusal | None:
    """While a `waitFor` lasts, only placeholders may go."""
    for pod in pods:
        terms = terms_of(draft.cluster, pod.template)
        if terms.wait_for and pod.waiting:
            since = max(
                (pod.waiting.since or draft.now) + TIMESTAMP_ROUNDING,
                draft.cluster.ungated_at.get(pod.uid, 0),
            )
            if draft.now < since + terms.wait_for:
                return refuse(Reason.WaitFor, names=terms.policies, until=since + terms.wait_for)
    return None


def override_after(draft: Draft, pods: tuple[Pod, ...]) -> float | None:
    """How many seconds PDBs may block these pods; None for ever."""
    waits = [terms_of(draft.cluster, pod.template).override_pdbs_after for pod in pods]
    return max(each or 0 for each in waits) if draft.cluster.may_delete_pods and None not in waits else None


def unplanned_members(draft: Draft, pod: Pod) -> list[Pod]:
    """The others of its gang that wait for room from us, and have no plan."""
    members = pending_members(draft, pod)
    return [each for each in members if not draft.is_planned(each) and is_ours(draft.cluster, each)]


def demand_of(draft: Draft, pod: Pod, *, as_if_adopted: bool = False) -> Demand | Refusal:
    """The pods that must get room together with this one. `as_if_adopted` supposes its class managed."""
    if refusal := why_not_plan(draft, pod, as_if_adopted=as_if_adopted):
        return refusal
    lifecycle = pod.template.lifecycle
    if not lifecycle.group:
        return Demand((pod,), lone=True)

    def supposed(other: Pod) -> bool:
        return as_if_adopted and other.template.class_name == pod.template.class_name

    def served(other: Pod) -> bool:
        return supposed(other) or is_ours(draft.cluster, other)

    others = pending_members(draft, pod)
    if leader := leader_without_room(draft, pod):
        if waits_for_leader(draft, pod, leader):
            return refuse(Reason.LeaderFirst)
        # Followers that outrank their leader would take its room. So they go first, all at once, and only
        # if room for the leader is left.
        ahead = [each for each in pending_followers(draft, leader) if each.priority > leader.priority]
        others = list({each.uid: each for each in others + ahead if each.uid != pod.uid}.values())
    pods = (pod, *(each for each in others if served(each) and not draft.is_planned(each)))

    # A class that is only supposed to be managed is asked about once, so it cannot be told to come back.
    at_once = as_if_adopted and not is_ours(draft.cluster, pod)
    refusal = why_not_yet(draft, pod, skip_short_wait=at_once) if lifecycle.gang else None
    refusal = too_large() if len(pods) > SIZE_LIMIT else refusal
    refusals = (why_not_plan(draft, each, as_if_adopted=supposed(each)) for each in pods[1:])
    if refusal := refusal or next(filter(None, refusals), None):
        return replace(refusal, pods=pods)

    companions = companions_of(draft, pod, served)
    optional = frozenset(each.uid for each in pods[1:] if is_optional(each) and not leader)
    getting_room = (pod, *filter(served, others))
    surplus = -short_of_minimum(draft, pod, getting_room) if optional else 0
    lone = len(pods) == 1 and not companions and not unborn_followers(draft, pod)
    return Demand(pods, optional, max(0, min(surplus, len(optional))), companions, lone)


def waits_for_leader(draft: Draft, follower: Pod, leader: Pod) -> bool:
    """Whether a leader without room must get a plan of its own before this follower does."""
    return is_ours(draft.cluster, leader) and leader.priority >= follower.priority


def companions_of(draft: Draft, pod: Pod, served: Callable[[Pod], bool]) -> tuple[Pod, ...]:
    """The Pending pods that its group cannot run without, and that a plan for it does not cover."""
    members = pending_members(draft, pod)
    companions = [each for each in members if not served(each)]
    if any(map(is_optional, companions)):
        needed = [each for each in companions if not is_optional(each)]
        if short_of_minimum(draft, pod, (pod, *filter(served, members), *needed)) <= 0:
            companions = needed
    leader = leader_without_room(draft, pod)
    return (*companions, leader) if leader else tuple(companions)


def refused_together(demand: Demand) -> tuple[Pod, ...]:
    """The pods to which a refusal applies. An elastic gang may still run without those like the first."""
    first = demand.pods[0]
    if not (demand.may_leave_out and is_optional(first)):
        return demand.pods
    needs = first.priority, first.template.placement, first.template.requests
    return tuple(
        each
        for each in demand.pods
        if (each.priority, each.template.placement, each.template.requests) == needs
    )
