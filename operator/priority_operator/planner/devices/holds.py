"""Keeps freed devices for the pod that they were freed for. A nomination alone holds none."""

from math import inf

from msgspec.structs import replace

from priority_operator.model.devices.claims import Claim
from priority_operator.model.pods import Pod
from priority_operator.planner.devices.needs import Unmet, uses_devices
from priority_operator.planner.devices.pod_claims import PodClaims
from priority_operator.planner.draft import Draft
from priority_operator.policy.cluster import Cluster


def takes_held_devices(cluster: Cluster, now: float, claim: Claim, taker: Pod) -> bool:
    """Whether reserving this claim for a pod would leave too little for one that we are making room for."""
    held, layout = _planned(cluster), cluster.devices.layout
    held |= _places(cluster, taker)
    takers_node = held.pop(taker.uid, (taker, ""))[1]
    for node in {node for _, node in held.values()} & cluster.nodes.keys():
        slot = cluster.node_table.slots[node]
        taken = sum(part.slice.bits_of(claim.devices) << part.shift for part in layout.on(slot).parts)
        # Like a nomination, a hold keeps out pods of equal priority, unless they are planned there too.
        least = taker.priority + (takers_node == node)
        if taken and (pods := [pod for pod, at in held.values() if at == node and pod.priority >= least]):
            draft = Draft(cluster, now)
            draft.wait(inf)
            draft.release(taker)
            for pod in pods:
                draft.hold(pod, node)
            if any(_would_lack(draft, pod, slot, claim, taken) for pod in pods):
                return True
    return False


def _planned(cluster: Cluster) -> dict[str, tuple[Pod, str]]:
    """The pods that devices are held for, with their nodes, by UID.

    Open records count too, because the scheduler clears a pod's nomination whenever this webhook refuses it.
    """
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


def _places(cluster: Cluster, taker: Pod) -> dict[str, tuple[Pod, str]]:
    """Stand-ins for the replacements whose places are held, while the old pods show what they claim."""
    places = {}
    for uid, holder in cluster.place_holders.items():
        if (row := cluster.running.rows.get(uid)) is not None:
            old = cluster.running.pod(row)
            may_replace_it = old.template.lifecycle.workload == taker.template.lifecycle.workload
            if uses_devices(cluster, old.template) and not may_replace_it:
                places[holder.uid] = replace(old, uid=holder.uid, node=""), holder.nominated
    return places


def _would_lack(draft: Draft, pod: Pod, slot: int, claim: Claim, taken: int) -> bool:
    with draft.trial():
        draft.release(pod)
        try:
            claims = PodClaims(draft, pod.template)
            options = claims.options(slot)
        except Unmet:
            return False
        if any(each.claim and each.claim.key == claim.key for each in claims.unallocated):
            return False  # they share it
        if isinstance(options, tuple) or not options.devices & taken:
            return False
        return not options.can_be_met(claims.free(slot) & ~taken)
