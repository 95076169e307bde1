"""What the runs in flight mean for each other, and for new plans."""

from collections.abc import Iterable
from math import inf

from priority_operator.execution.evictions import covering_pdbs
from priority_operator.execution.replacements import Replacements
from priority_operator.execution.run import Run, VictimState
from priority_operator.planner.draft import Unseen
from priority_operator.planner.plan import Plan
from priority_operator.policy.cluster import Cluster


def plans_of(runs: Iterable[Run], from_priority: float = -inf) -> list[Plan]:
    return [run.plan for run in runs if not run.ending and run.plan.priority >= from_priority]


def unseen_of(runs: Iterable[Run], replacements: Replacements) -> Unseen:
    return Unseen(
        evicted={uid for run in runs for uid, state in run.victims.items() if state is VictimState.Evicted},
        replacements=replacements.pods,
        moved=replacements.resting,
    )


def contested(cluster: Cluster, plan: Plan) -> frozenset[str]:
    """Plans that share one of these nodes or PDBs evict in the order in which they were made.

    A plan may count on room that an earlier one leaves over, and must see what that has left of a PDB.
    """
    nodes = (*(each.node for each in plan.assignments), *(each.pod.node for each in plan.moves))
    # Moves take long, and a plan that only shares a PDB with them must not wait for that.
    return frozenset(nodes if plan.moves else (*nodes, *covering_pdbs(cluster, plan.victims)))


def holds_up(earlier: Plan, later: Plan) -> bool:
    """For two plans that contest something. A higher plan never waits for a lower one's moves."""
    return earlier.priority >= later.priority or not earlier.moves
