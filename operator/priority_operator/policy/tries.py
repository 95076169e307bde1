"""Evictions in vain, and the pause that a workload earns by them."""

from collections.abc import Iterable

import numpy as np

from priority_operator.model.pods import Pod
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.ledger import Workload
from priority_operator.policy.record import Preemption

FREE_TRIES = 3
FIRST_PAUSE = 300.0
LONGEST_PAUSE = 24 * 3600.0


def room_was_used(cluster: Cluster, record: Preemption, planned: Iterable[Pod] = ()) -> bool:
    """Whether its pod was bound after all, or one of equal or higher priority has come to its node.

    `planned` has the pods that other plans hold there, whose nominations may not show yet.
    """
    spec = record.spec
    current, newcomers = cluster.current(spec.preemptor), _newcomers(cluster, record)
    newcomers += [each for each in cluster.nominated.values() if each.nominated == spec.node]
    return bool(current and current.node) or any(
        each.priority >= spec.preemptor.priority
        and each.uid != spec.preemptor.uid
        and not _same_gang(each, record)
        for each in (*newcomers, *planned)
    )


def room_served_a_peer(cluster: Cluster, record: Preemption) -> bool | None:
    """Who got the room of a plan that ended without its pod: None while it is still to be had.

    A gang's next plan, or a higher pod, often takes it a moment later.
    """
    spec, newcomers = record.spec, _newcomers(cluster, record)
    if any(each.priority >= spec.preemptor.priority for each in newcomers):
        return True
    if any(each.started > record.ended_at - 1 for each in newcomers) or spec.node not in cluster.nodes:
        return False
    return None


def _newcomers(cluster: Cluster, record: Preemption) -> list[Pod]:
    since = record.spec.planned_at.timestamp() - 1  # start times are rounded down to the second
    return [each for each in cluster.running.pods_on(record.spec.node) if each.started >= since]


def _same_gang(pod: Pod, record: Preemption) -> bool:
    """A fellow member's nomination is a remnant of the same plan."""
    return not pod.node and bool(record.spec.group) and record.spec.group in _names(pod)


def paused_until(cluster: Cluster, pod: Pod) -> float:
    """When the pause of a pod's workload ends; 0 if it has had none since its last binding."""
    return max(_paused_until(cluster, (pod.namespace, name)) for name in _names(pod))


def _names(pod: Pod) -> list[str]:
    gang = pod.template.lifecycle.gang
    return [pod.workload, *([gang.key.partition("/")[2]] if gang else ())]


def _paused_until(cluster: Cluster, workload: Workload) -> float:
    """Plans that were in flight together are one try, or a single scale-down would use up all."""
    failures = cluster.ledger.failures.get(workload, {}).values()
    if len(failures) < FREE_TRIES:
        return 0
    last_binding = _last_binding(cluster, workload, min(each.time for each in failures))
    tries, pause, next_try = 0, 0.0, 0.0
    for record in sorted(failures, key=lambda each: each.ended_at):
        # One that slipped in while the room of an earlier try seemed used does not double a pause not served.
        follows = record.spec.planned_at.timestamp() >= next_try
        if follows and record.time > last_binding and not room_was_used(cluster, record):
            tries += 1
            pause = min(LONGEST_PAUSE, max(FIRST_PAUSE, 2 * pause)) if tries >= FREE_TRIES else 0
            next_try = record.ended_at + pause
    return next_try if pause else 0


def _last_binding(cluster: Cluster, workload: Workload, since: float) -> float:
    running, (namespace, name) = cluster.running, workload
    at_home = running.templates.in_namespace(namespace)[running.template]
    recent = map(running.pod, np.flatnonzero(running.used & at_home & (running.started > since)).tolist())
    moments = [each.started for each in recent if name in _names(each)]
    moments += [each.ended_at for each in cluster.ledger.successes.get(workload, {}).values()]
    return max(moments, default=0)
