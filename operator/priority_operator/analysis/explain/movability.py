"""Whether a running pod may be moved, and whether it is being moved."""

from priority_operator.analysis.checks.unfinished_moves import cure, plan_moving
from priority_operator.analysis.explain.remedies import pinning_policies
from priority_operator.analysis.explain.suppositions import suppose_all_movable
from priority_operator.analysis.move_terms import EVICTION_FIRST, IN_WORDS, REPLACEMENT_FIRST
from priority_operator.model.deployments import deployment_key
from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.movers import deployment_of, movable_templates
from priority_operator.planner.reasons import Obstacle, Reason, abridged
from priority_operator.planner.shields.victim_info import victim_infos
from priority_operator.policy.cluster import Cluster

_HOW = {
    REPLACEMENT_FIRST: "Its replacement would start first, so no work would be lost.",
    EVICTION_FIRST: "It would be evicted first, with a place held for its replacement.",
}


def move_under_way(cluster: Cluster, pod: Pod, operator_runs: bool) -> str:
    """In words; empty if there is none."""
    if operator_runs and (found := plan_moving(cluster, pod.uid)):
        record, move = found
        return (
            f"It is being moved to node {move.to_node} for {record.spec.preemptor.key}, "
            f"{IN_WORDS[move.order]}."
        )
    if pod.uid in cluster.detached:
        return f"It is detached for a move that nobody is finishing. To undo that: {cure(pod)}"
    return ""


def order_for(draft: Draft, pod: Pod, priority: int, shields: list[Obstacle]) -> str:
    """How it could be moved now for a pod of this priority; empty if it could not."""
    allowed, slot = movable_templates(draft, priority), draft.templates.slots[pod.template]
    if allowed.started_first[slot] and pod.ready and not _blocking(draft, shields):
        return REPLACEMENT_FIRST
    return EVICTION_FIRST if allowed.evicted_first[slot] and not shields else ""


def _blocking(draft: Draft, shields: list[Obstacle]) -> list[Obstacle]:
    """A replacement that starts first gets past any PDB that is not broken already."""
    pdbs = draft.cluster.pdbs
    return [
        each
        for each in shields
        if each.reason is not Reason.PDB or not all(pdbs[key].is_met for key in each.names)
    ]


def movability(draft: Draft, pod: Pod, shields: list[Obstacle]) -> tuple[str, str]:
    """The order of its move, or nothing if it may not be moved, and the same in words."""
    rank = victim_infos(draft).of(pod.template).rank
    if order := order_for(draft, pod, rank + 1, shields):
        whom = "equal or higher" if order_for(draft, pod, rank, shields) else "higher"
        return (
            order,
            f"It may be moved for a pod of {whom} priority, if it has a place elsewhere. {_HOW[order]}",
        )
    return "", _why_not(draft, pod, rank, shields)


def _why_not(draft: Draft, pod: Pod, rank: int, shields: list[Obstacle]) -> str:
    if names := pinning_policies(draft.cluster, [pod]):
        return f"It is never moved: EvictionPolicy {abridged(tuple(names))} sets asVictim.movable: false."
    if deployment_key(pod.template.lifecycle.workload):
        if not (deployment := deployment_of(draft.cluster, pod.template)):
            return "Its Deployment was not found, so it is not known whether it may be moved."
        if not deployment.steady:
            return "It is not moved now: its Deployment is in mid-rollout, is paused, or names a node."
        if deployment.refused:
            return "It is not moved now: its Deployment's new pods are being refused."
    with draft.trial():
        suppose_all_movable(draft)
        if order := order_for(draft, pod, rank, shields):
            return f"It is moved only if a policy sets asVictim.movable: true for it. {_HOW[order]}"
        can_be_replaced = movable_templates(draft, rank).either[draft.templates.slots[pod.template]]
    if not can_be_replaced:
        return "It is never moved: it would not simply be replaced on another node."
    return f"It is not moved now: {shields[0].reason.value if shields else 'it is not Ready'}."
