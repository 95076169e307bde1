"""What becomes of the pods on a lost node. The node stays, unreachable and tainted, unless it is deleted."""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from priority_operator.analysis.inputs.pod_details import DEFAULT_TOLERATION, NOT_TO_BE_SCHEDULED, UNREACHABLE
from priority_operator.analysis.simulation.replica import Replica
from priority_operator.analysis.simulation.run import SimulationRun
from priority_operator.model.pods import Pod

_QUOTA_RESYNC = 300  # seconds between recounts of a quota; only those drop a pod that never stops
_UNTIL_DELETED = "until the node is deleted or tainted out-of-service"


def lose_nodes(run: SimulationRun, names: Iterable[str], deleted: bool) -> None:
    cluster = run.baseline.cluster
    run.lost_nodes |= (lost := set(names))
    for name in sorted(lost):
        node = cluster.nodes[name]
        tainted = replace(node, taints=(*node.taints, UNREACHABLE, NOT_TO_BE_SCHEDULED))
        run.placer.put("Node", name, None if deleted else tainted)
        for pod in cluster.running.pods_on(name):
            if pod in run.baseline.left_by_moves:
                continue
            if not pod.deadline:
                run.replica_of(pod)
            elif deleted:
                run.placer.put("Pod", pod.key, None)
    for replica in list(run.replicas.values()):
        if replica.pod and replica.pod.node in lost:
            _lose(run, replica, replica.pod, deleted)


def _lose(run: SimulationRun, replica: Replica, pod: Pod, deleted: bool) -> None:
    kind, fate = pod.template.owner_kind, replica.fate
    fate.lost_work += run.baseline.lost_work(pod)
    if kind in ("DaemonSet", "Node"):
        run.retire(replica)
        run.resized[replica.origin.workload] -= 1
        return
    run.remove(replica)
    stays = 0 if deleted else replica.origin.details.stays_when_unreachable
    if not deleted:
        run.hold_quota(pod, replica.origin, pod.template.lifecycle.grace + _QUOTA_RESYNC)
    if not deleted and (stays == math.inf or _still_affects_others(run, pod)):
        remnant = replace(
            pod.named(f"{pod.name} (lost)"), ready=False, deadline=0 if stays == math.inf else 1
        )
        run.placer.put("Pod", remnant.key, remnant)
    if stays == math.inf:
        fate.why = f"It tolerates an unreachable node, and stays there {_UNTIL_DELETED}."
    elif not deleted and run.baseline.waits_for_the_old_pod(pod):
        fate.why = f"Its {kind} does not replace it {_UNTIL_DELETED}."
    else:
        if stays > DEFAULT_TOLERATION:
            fate.delay, replica.held_up = int(stays), "It tolerates an unreachable node for that long."
        run.recreate(replica)


def _still_affects_others(run: SimulationRun, pod: Pod) -> bool:
    """It stays Terminating for ever, and so still counts for affinity and volumes."""
    watched = (run.watched, run.baseline.watched_namespaces)
    return bool(pod.template.claims) or any(
        each in names for each in ("", pod.namespace) for names in watched
    )
