"""Keeps freed devices for the pod that they were freed for. A nomination alone holds none."""

from math import inf

from priority_operator.model.devices.claims import Claim
from priority_operator.model.pods import Pod
from priority_operator.planner.devices.needs import Unmet, uses_devices
from priority_operator.planner.devices.ways import shortfall
from priority_operator.planner.draft import Draft
from priority_operator.planner.rules.devices import Claims
from priority_operator.policy.cluster import Cluster


def takes_held_devices(cluster: Cluster, now: float, claim: Claim, taker: Pod) -> bool:
    """Whether reserving this claim for a pod would leave too little for one that we are making room for."""
    held, layout = _planned(cluster), cluster.devices.layout
    takers_node = held.pop(taker.uid, (taker, ""))[1]
    for node in {node for _, node in held.values()} & cluster.nodes.keys():
        slot = cluster.node_table.slots[node]
        taken = sum(part.slice.bits_of(claim.devices) << part.shift for part in layout.on(slot).parts)
        # As a nomination does, a hold binds equals. But those planned for one node allow for each other.
        least = taker.priority + (takers_node == node)
        if taken and (pods := [pod for pod, at in held.values() if at == node and pod.priority >= least]):
            draft = Draft(cluster, now)
            draft.wait(inf)
            draft.release(taker)
            for pod in pods:
                draft.hold(pod, node)
            if any(_needs(draft, pod, slot, claim, taken) for pod in pods):
                return True
    return False


def _planned(cluster: Cluster) -> dict[str, tuple[Pod, str]]:
    """By UID. A record bridges the gap when the scheduler clears a nomination, as any refusal makes it do."""
    recorded = (
        (cluster.current(each.spec.preemptor), each.spec.node) for each in cluster.open_records.values()
    )
    nominated = (
        (pod, pod.nominated)
        for pod in cluster.nominated.values()
        if pod.waiting and pod.waiting.nominated_by_us
    )
    return {
        pod.uid: (pod, node)
        for pod, node in (*recorded, *nominated)
        if pod and pod.queued and uses_devices(cluster, pod.template)
    }


def _needs(draft: Draft, pod: Pod, slot: int, claim: Claim, taken: int) -> bool:
    with draft.trial():
        draft.release(pod)
        try:
            claims = Claims(draft, pod.template)
            ways = claims.ways(slot)
        except Unmet:
            return False
        if any(each.claim and each.claim.key == claim.key for each in claims.open):
            return False  # they share it
        if isinstance(ways, Unmet) or not any(bits & taken for way in ways for bits, _ in way):
            return False
        return shortfall(ways, claims.free(slot) & ~taken) > 0
