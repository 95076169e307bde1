"""The claims as the scheduler would leave them when it binds a pod."""

from msgspec.structs import replace

from priority_operator.model.devices.claims import Claim, ClaimSpec
from priority_operator.model.pods import Pod
from priority_operator.model.selectors import only_node
from priority_operator.planner.devices.needs import Unmet, uses_devices
from priority_operator.planner.devices.ways import Ways, pick, shortfall, together
from priority_operator.planner.draft import Draft
from priority_operator.planner.rules.devices import Claims


def allocated_for(draft: Draft, pod: Pod) -> list[Claim]:
    """The pod has its node, where it fits, but the draft does not show it there yet."""
    if pod.uid in draft.cluster.devices.by_user or not uses_devices(draft.cluster, pod.template):
        return []
    slot, claims = draft.nodes.slots[pod.node], Claims(draft, pod.template)
    found = [replace(each, users=(*each.users, pod.uid)) for each in claims.allocated.values()]
    needed = [ways for each in claims.open if not isinstance(ways := claims.ways_of(each, slot), Unmet)]
    free = claims.free(slot)
    if len(needed) < len(claims.open) or not _can_meet(needed, free):
        return []  # another member of its gang took the device that it needs; it still counts as a hold
    for index, (want, ways) in enumerate(zip(claims.open, needed, strict=True)):
        way = next(each for each in ways if _can_meet([(each,), *needed[index + 1 :]], free))
        taken = pick(way, free, together(tuple(needed[index + 1 :])))
        free &= ~taken
        given = [
            (part.slice, name)
            for part in draft.cluster.devices.layout.on(slot).parts
            for name, bit in part.slice.bits.items()
            if bit << part.shift & taken
        ]
        claim = want.claim or Claim(f"{pod.namespace}/{pod.uid}-{index}", ClaimSpec())
        found.append(
            replace(
                claim,
                allocated=True,
                devices=tuple((each.pool, name) for each, name in given),
                reach=only_node(pod.node) if any(each.node for each, _ in given) else None,
                users=(pod.uid,),
                lets_go=True,
            )
        )
    return found


def _can_meet(needed: list[Ways], free: int) -> bool:
    ways = together(tuple(needed))
    return bool(ways) and shortfall(ways, free) <= 0
