"""For whom the operator makes room, and when."""

from priority_operator.model.pods import Pod, Template
from priority_operator.planner.plan import Refusal, refuse
from priority_operator.planner.reasons import Reason
from priority_operator.policy.classes import flaws
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.priority import enforced, pod_breaches
from priority_operator.policy.record import Preemption
from priority_operator.policy.terms import Terms

# A message lacks its `preemption:` clause also when the scheduler did preempt, so it proves the plugin
# off only if nothing has shown it on for this long before.
_PLUGIN_EVIDENCE_LASTS = 600.0


def is_managed(cluster: Cluster, template: Template) -> bool:
    priority_class = cluster.classes.get(template.class_name)
    return template.never_preempts and priority_class is not None and priority_class.annotated


def left_alone(cluster: Cluster, pod: Pod, behind_shortage: bool = False) -> Reason | None:
    """Why a Pending pod is none of our business, if it is not."""
    waiting = pod.waiting
    if not waiting or not waiting.queued or pod.deadline or pod.finished:
        return Reason.NotQueued
    if waiting.nominated and not waiting.nominated_by_us:
        return Reason.NominatedElsewhere
    if not pod.template.never_preempts:
        plugin_seen = cluster.scheduler_preempted_at > waiting.since - _PLUGIN_EVIDENCE_LASTS
        if waiting.scheduler_preempts or plugin_seen:
            return Reason.SchedulerPreempts
    elif not is_managed(cluster, pod.template):
        return Reason.NotManaged
    elif behind_shortage and not waiting.since:
        return None
    return None if waiting.shortage else Reason.NoShortage


def objection(cluster: Cluster, pod: Pod, terms: Terms, now: float) -> Refusal | None:
    """Why nothing may be evicted for a pod that is our business."""
    template, waiting = pod.template, pod.waiting
    assert waiting
    stored = cluster.classes.get(template.class_name)
    if found := flaws(template.class_name, template.priority) or (
        stored and flaws(stored.name, stored.value)
    ):
        return refuse(Reason.FlaggedClass, "; ".join(found.values()))
    if broken := enforced(pod_breaches(cluster, template)):
        return refuse(Reason.BreaksPolicy, names=tuple(policy.name for policy in broken))
    if terms.unreadable:
        return refuse(Reason.UnreadablePolicy, names=terms.unreadable)
    if waiting.unmodelled:
        return refuse(Reason.NotModelled, ", ".join(waiting.unmodelled))
    # Timestamps are rounded down to the second.
    since = max((waiting.since or now) + 1, cluster.ungated_at.get(pod.uid, 0))
    if terms.wait_for and now < (end := since + terms.wait_for):
        return refuse(Reason.WaitFor, names=terms.policies, until=end)

    def served_after_all(record: Preemption) -> bool:
        """Its pod was bound later, or a sibling got the room."""
        current, since = cluster.current(record.spec.preemptor), record.spec.planned_at.timestamp() - 1
        return bool(current and current.node) or any(
            (each.namespace, each.workload) == (pod.namespace, pod.workload) and each.started > since
            for each in cluster.running.pods_on(record.spec.node)
        )

    if until := cluster.ledger.tries_return_at(pod, now, served_after_all):
        return refuse(Reason.TriesExhausted, until=until)
    return None
