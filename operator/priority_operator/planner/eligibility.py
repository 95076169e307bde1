"""The one judgement of whether the operator acts for a Pending pod, and for which others with it."""

from collections.abc import Iterable

import numpy as np

from priority_operator.model.devices.table import CLASS_RESOURCE
from priority_operator.model.groups import SIZE_LIMIT, Group
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Demand, Refusal, refuse
from priority_operator.planner.reasons import Reason
from priority_operator.policy.classes import flaws
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.priority import enforced, pod_breaches
from priority_operator.policy.terms import terms_of
from priority_operator.policy.tries import paused_until

# A message lacks its `preemption:` clause also when the scheduler did preempt, so it proves the plugin
# off only if nothing has shown it on for this long before.
_PLUGIN_EVIDENCE_LASTS = 600.0
_QUIET = 2.0  # without a new member, after which a group of unknown size is taken to be whole
_LONG_QUIET = 30.0
_ROUNDING = 1.0  # timestamps are rounded down to the second


def is_managed(cluster: Cluster, template: Template) -> bool:
    priority_class = cluster.classes.get(template.class_name)
    return template.never_preempts and priority_class is not None and priority_class.annotated


def why_not_ours(cluster: Cluster, pod: Pod) -> Reason | None:
    """Why a Pending pod is none of our business, if it is not. `NotTried` is the last reason to apply."""
    waiting = pod.waiting
    if not waiting or not pod.queued:
        return Reason.NotQueued
    if pod.template.never_preempts and not is_managed(cluster, pod.template):
        return Reason.NotManaged
    if waiting.scheduler not in cluster.scheduler_names:
        return Reason.OtherScheduler
    if waiting.nominated and not waiting.nominated_by_us:
        return Reason.NominatedElsewhere
    if not pod.template.never_preempts:
        plugin_seen = cluster.scheduler_preempted_at > waiting.since - _PLUGIN_EVIDENCE_LASTS
        plugin_off = waiting.shortage and not waiting.scheduler_preempts and not plugin_seen
        return None if plugin_off else Reason.SchedulerPreempts
    return None if waiting.since else Reason.NotTried


def why_not_plan(draft: Draft, pod: Pod, *, as_if_adopted: bool = False) -> Refusal | None:
    """Why nothing may be evicted for a pod. One that the scheduler has yet to try can be planned for."""
    cluster, template = draft.cluster, pod.template
    if not as_if_adopted and (reason := why_not_ours(cluster, pod)) and reason is not Reason.NotTried:
        return refuse(reason)
    assert pod.waiting
    stored, terms = cluster.classes.get(template.class_name), terms_of(cluster, template)
    if found := flaws(template.class_name, template.priority) or (
        stored and flaws(stored.name, stored.value)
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
    if terms.observed and not draft.observing:
        return refuse(Reason.OnlyObserved, names=terms.observed)
    if cluster.ledger.failures and draft.now < (until := paused_until(cluster, pod)):
        return refuse(Reason.TriesExhausted, until=until)
    return None


def _needs_a_verdict(template: Template) -> bool:
    """A quota may refuse a claim that is yet to be made, and a scheduler may not serve a class by name."""
    unmade = any(not each.claim for each in template.device_claims)
    return unmade or any(each.startswith(CLASS_RESOURCE) for each in template.requests)


def autoscalers_turn(draft: Draft, pods: Iterable[Pod]) -> Refusal | None:
    """While a `waitFor` lasts, only placeholders may go."""
    for pod in pods:
        terms = terms_of(draft.cluster, pod.template)
        if terms.wait_for and pod.waiting:
            since = max(
                (pod.waiting.since or draft.now) + _ROUNDING, draft.cluster.ungated_at.get(pod.uid, 0)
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
    gang, cluster = pod.template.lifecycle.gang, draft.cluster
    return [
        each
        for each in (cluster.pending_gangs.get(gang.key, {}).values() if gang else ())
        if each.uid != pod.uid
        and not draft.is_planned(each)
        and why_not_ours(cluster, each) in (None, Reason.NotTried)
    ]


def demand_of(draft: Draft, pod: Pod, *, as_if_adopted: bool = False) -> Demand | Refusal:
    if refusal := why_not_plan(draft, pod, as_if_adopted=as_if_adopted):
        return refusal
    gang = pod.template.lifecycle.gang
    if gang and (refusal := _incomplete(draft, pod, gang)):
        return refusal
    others = unplanned_members(draft, pod)
    return next(filter(None, (why_not_plan(draft, each) for each in others)), None) or Demand((pod, *others))


def _incomplete(draft: Draft, pod: Pod, gang: Group) -> Refusal | None:
    cluster, running = draft.cluster, draft.running
    pending = cluster.pending_gangs.get(gang.key) or {pod.uid: pod}
    if max(len(pending), gang.size) > SIZE_LIMIT:
        return refuse(Reason.GroupTooLarge, f"the limit is {SIZE_LIMIT:,} pods")
    number = draft.templates.units.numbers.get(gang.key, -1)
    started = running.started[draft.rows_of(draft.templates.groups == number)]
    if 0 < gang.size <= len(pending) + len(started):
        return None
    arrivals = [
        max(each.started + _ROUNDING, cluster.ungated_at.get(uid, 0)) for uid, each in pending.items()
    ]
    if not gang.size:
        until = max(arrivals) + _QUIET
        return refuse(Reason.GroupIncomplete, until=until) if draft.now < until else None
    # Its size may never be seen: members that have succeeded are gone, and workers may wait for their leader.
    under_way = np.any(started < min(arrivals) - _LONG_QUIET)
    until = max(arrivals) + _LONG_QUIET if under_way or (gang.goes_first and len(pending) == 1) else 0
    if 0 < until <= draft.now:
        return None
    return refuse(Reason.GroupIncomplete, f"it is to have {gang.size:,} pods", until=until)
