"""Pauses a workload for which pods are evicted in vain again and again."""

import numpy as np

from priority_operator.model.pods import Pod
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.freed_room import room_of
from priority_operator.policy.ledger import LONGEST_PAUSE, Workload
from priority_operator.policy.record import workload_names

FREE_TRIES = 3  # one or two failures can be bad luck, such as a lost race for the room
FIRST_PAUSE = 300.0  # seconds; each further failure doubles it, up to LONGEST_PAUSE


def paused_until(cluster: Cluster, pod: Pod) -> float:
    """When the pause of a pod's workload ends; 0 if it has had none since its last binding."""
    return max(_paused_until(cluster, (pod.namespace, name)) for name in workload_names(pod))


def _paused_until(cluster: Cluster, workload: Workload) -> float:
    failures = cluster.ledger.failures.get(workload, {}).values()
    if len(failures) < FREE_TRIES:
        return 0
    last_binding = _last_binding(cluster, workload, min(each.time for each in failures))
    tries, pause, next_try = 0, 0.0, 0.0
    for record in sorted(failures, key=lambda each: each.ended_at):
        # A plan is a new try only if it was made after the last try, and its pause, had ended.
        # Otherwise one scale-down, which fails several plans at once, would use up all the tries.
        is_new_try = record.spec.planned_at.timestamp() >= next_try
        if is_new_try and record.time > last_binding and not room_of(cluster, record).serves_a_peer:
            tries += 1
            pause = min(LONGEST_PAUSE, max(FIRST_PAUSE, 2 * pause)) if tries >= FREE_TRIES else 0
            next_try = record.ended_at + pause
    return next_try if pause else 0


def _last_binding(cluster: Cluster, workload: Workload, since: float) -> float:
    running, (namespace, name) = cluster.running, workload
    in_namespace = running.templates.in_namespace(namespace)[running.template]
    rows = np.flatnonzero(running.used & in_namespace & (running.started > since)).tolist()
    moments = [each.started for each in map(running.pod, rows) if name in workload_names(each)]
    moments += [each.ended_at for each in cluster.ledger.successes.get(workload, {}).values()]
    return max(moments, default=0)
