"""The claims as the scheduler would leave them when it binds a pod."""

from msgspec.structs import replace

from priority_operator.model.devices.claims import Claim, ClaimSpec
from priority_operator.model.pods import Pod
from priority_operator.model.selectors import only_node
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.devices.options import allocate
from priority_operator.planner.devices.pod_claims import PodClaims
from priority_operator.planner.draft import Draft


def allocated_for(draft: Draft, pod: Pod) -> list[Claim]:
    """The pod has its node, where it fits, but the draft does not show it there yet."""
    if pod.uid in draft.cluster.devices.by_user or not uses_devices(draft.cluster, pod.template):
        return []
    slot, claims = draft.nodes.slots[pod.node], PodClaims(draft, pod.template)
    found = [replace(each, users=(*each.users, pod.uid)) for each in claims.allocated.values()]
    matches = [claims.match(each, slot) for each in claims.unallocated]
    if any(each.failure for each in matches):
        return []
    if (shares := allocate([each.options for each in matches], claims.free(slot))) is None:
        return []  # another member of its gang took the device that it needs; it still counts as a hold
    for index, (need, taken) in enumerate(zip(claims.unallocated, shares, strict=True)):
        given = [
            (part.slice, name)
            for part in draft.cluster.devices.layout.on(slot).parts
            for name, bit in part.slice.bits.items()
            if bit << part.shift & taken
        ]
        claim = need.claim or Claim(f"{pod.namespace}/{pod.uid}-{index}", ClaimSpec())
        found.append(
            replace(
                claim,
                allocated=True,
                devices=tuple((each.pool, name) for each, name in given),
                reach=only_node(pod.node) if any(each.node for each, _ in given) else None,
                users=(pod.uid,),
                freed_with_users=True,
            )
        )
    return found
