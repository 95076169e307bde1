"""The one rule for whether a plan that ended without its pod evicted in vain."""

from collections.abc import Iterable
from enum import Enum, auto

from priority_operator.model.pods import Pod
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import Preemption, workload_names

_ROUNDING = 1.0  # seconds; pods' start times are rounded down to the second


class Room(Enum):
    """What has become of the freed room. A peer is a pod of the preemptor's priority or higher."""

    Used = auto()  # a peer has come to the node, or the preemptor was bound after all
    Promised = auto()  # a peer is nominated or planned for the node
    Free = auto()  # nobody has come yet; a gang's next plan, or a higher pod, often does a moment later
    Lost = auto()  # a lower pod took it, or the node is gone

    @property
    def serves_a_peer(self) -> bool:
        return self in (Room.Used, Room.Promised)


def room_of(cluster: Cluster, record: Preemption, planned: Iterable[Pod] = ()) -> Room:
    """`planned` has the pods for which other plans hold the node; their nominations may not show yet."""
    spec = record.spec
    since = spec.planned_at.timestamp() - _ROUNDING
    newcomers = [each for each in cluster.running.pods_on(spec.node) if each.started >= since]
    preemptor = cluster.current(spec.preemptor)
    if (preemptor and preemptor.node) or any(each.priority >= spec.preemptor.priority for each in newcomers):
        return Room.Used
    nominees = (each for each in cluster.nominated.values() if each.nominated == spec.node)
    if any(_is_waiting_peer(each, record) for each in (*nominees, *planned)):
        return Room.Promised
    taken = any(each.started > record.ended_at - _ROUNDING for each in newcomers)
    return Room.Lost if taken or spec.node not in cluster.nodes else Room.Free


def _is_waiting_peer(pod: Pod, record: Preemption) -> bool:
    """The preemptor and its gang do not count: their nominations are left over from the same plan."""
    preemptor, group = record.spec.preemptor, record.spec.group
    same_gang = pod.namespace == preemptor.namespace and group in workload_names(pod)
    return pod.priority >= preemptor.priority and pod.uid != preemptor.uid and not same_gang
