"""Other policies on moves than the cluster's, for asking what they would change."""

from msgspec.structs import replace

from priority_operator.model.selectors import Selector
from priority_operator.planner.draft import Draft
from priority_operator.policy.policies import EvictionPolicy, Policy
from priority_operator.policy.resources import AsPreemptor, AsVictim, EvictionSpec, Moves


def suppose_moves(draft: Draft, setting: Moves) -> None:
    """No policy is more cautious than this."""
    for policy in list(draft.cluster.eviction_policies.values()):
        if policy.spec.as_preemptor.moves in ("Never", "WhenBlocked"):
            _put(draft, policy, as_preemptor=replace(policy.spec.as_preemptor, moves=None))
    _put(draft, _for_all_pods("supposed moves"), as_preemptor=AsPreemptor(moves=setting))


def suppose_none_pinned(draft: Draft) -> None:
    """No policy says `movable: false`."""
    for policy in list(draft.cluster.eviction_policies.values()):
        if policy.spec.as_victim.movable is False:
            _put(draft, policy, as_victim=replace(policy.spec.as_victim, movable=None))


def suppose_all_movable(draft: Draft) -> None:
    suppose_none_pinned(draft)
    _put(draft, _for_all_pods("supposed movable"), as_victim=AsVictim(movable=True))


def _for_all_pods(name: str) -> EvictionPolicy:
    """With a space in its name, it cannot replace a real one."""
    return Policy(name, "", 0, EvictionSpec(), Selector(), Selector())


def _put(draft: Draft, policy: EvictionPolicy, **changes: object) -> None:
    draft.put("EvictionPolicy", policy.name, replace(policy, spec=replace(policy.spec, **changes)))
