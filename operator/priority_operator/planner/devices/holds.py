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
    """Whether reserving this claim for a pod would leave too little for one that we have nominated."""
    holders = [
        pod
        for pod in cluster.nominated.values()
        if pod.waiting
        and pod.waiting.nominated_by_us
        and uses_devices(cluster, pod.template)
        and _binds(pod, taker)
    ]
    pools, layout = {pool for pool, _ in claim.devices}, cluster.devices.layout
    for pod in holders:
        slot = cluster.node_table.slots.get(pod.nominated, -1)
        parts = layout.nodes[slot].parts if slot in layout.nodes else ()
        taken = sum(
            part.slice.bits.get(name, 0) << part.shift
            for part in parts
            if part.slice.pool in pools
            for pool, name in set(claim.devices)
            if pool == part.slice.pool
        )
        if taken and _needs(cluster, now, pod, slot, claim, taken, taker):
            return True
    return False


def _binds(holder: Pod, taker: Pod) -> bool:
    """As a nomination does. The plans of equals on one node have allowed for each other."""
    if holder.priority == taker.priority:
        return holder.nominated != taker.nominated
    return holder.priority > taker.priority


def _needs(cluster: Cluster, now: float, pod: Pod, slot: int, claim: Claim, taken: int, taker: Pod) -> bool:
    draft = Draft(cluster, now)
    draft.wait(inf)
    draft.release(pod)
    draft.release(taker)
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
