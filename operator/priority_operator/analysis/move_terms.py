"""How the plugin's commands name the two kinds of move."""

from priority_operator.planner.plan import Victim
from priority_operator.policy.record import VictimRecord

# As in a Preemption record.
REPLACEMENT_FIRST, EVICTION_FIRST = "ReplacementFirst", "EvictionFirst"
IN_WORDS = {REPLACEMENT_FIRST: "replacement first", EVICTION_FIRST: "evicted first"}


def order_of(victim: Victim) -> str:
    """Empty if it is only evicted."""
    return "" if not victim.move else REPLACEMENT_FIRST if victim.starts_first else EVICTION_FIRST


def route_of(victim: VictimRecord) -> str:
    assert victim.move
    return (
        f"{victim.key} from {victim.move.from_node} to {victim.move.to_node} ({IN_WORDS[victim.move.order]})"
    )
