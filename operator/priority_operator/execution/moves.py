"""The order in which a plan with moves lets its victims go: what can be undone first, and what cannot last.

1. A Deployment's pod is detached once its replacement has free room, and evicted once that is available.
2. A pod that is evicted first goes when its place is free and held, and no replacement is starting.
3. Plain victims go when every move has succeeded.
"""

from collections import Counter

import numpy as np

from priority_operator.execution.actions import Action, HoldPlace
from priority_operator.execution.replacements import PLACED_WITHIN, Followed
from priority_operator.execution.run import MakingRoom, Run, VictimState
from priority_operator.execution.world import World
from priority_operator.model.pods import Pod
from priority_operator.planner.moves.movers import deployment_of
from priority_operator.planner.plan import Victim
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster

# Seconds.
FAILED_MOVE_LASTS = 300.0  # for which a workload is not moved after a move of it has failed
_SLACK = 300.0  # beyond twice the expected time, where no plan exists without the moves; an image pull fits
_PDB_CATCHES_UP_WITHIN = 30.0  # with an available replacement; if not, the service is short of another pod
# Where places are scarce, the other plans of a burst get this long to hold theirs before a move starts.
_OTHERS_HOLD_WITHIN = 2.0
_HOLD_SHOWN_WITHIN = 3.0  # by the watch, or else the place holder is made again


def fail(run: Run, moved: Pod, now: float) -> None:
    run.give_up(Reason.MoveFailed)
    run.denied = run.denied | {moved.template.lifecycle.workload: now + FAILED_MOVE_LASTS}


def end_if_a_move_failed(run: Run, world: World, remaining: list[Victim]) -> None:
    expected = max((each.move.seconds for each in run.plan.moves if each.move), default=0)
    too_late = world.now > run.started + min(run.plan.moves_within, 2 * expected + _SLACK)
    for victim in (each for each in remaining if each.move):
        if not (victim.starts_first and (followed := _followed(run, world, victim))):
            continue
        deployment = deployment_of(world.cluster, victim.pod.template)
        unbound = not (followed.pod and followed.pod.node)
        if followed.lost:
            run.give_up(Reason.NoPlace)
        elif _is_available(world, followed, _PDB_CATCHES_UP_WITHIN) and not _may_go(world, followed):
            run.give_up(Reason.PDB)
        elif (
            (deployment and deployment.refused and not followed.pod)
            or (unbound and world.now > followed.since + PLACED_WITHIN)
            or (too_late and not _may_go(world, followed))
        ):
            fail(run, victim.pod, world.now)
    if too_late and (
        unstarted := [each for each in remaining if each.move and each.pod.uid not in run.moves]
    ):
        run.give_up(Reason.MoveFailed)
        if not run.moves:  # its place never became free
            fail(run, unstarted[0].pod, world.now)


def missing_holds(run: Run, phase: MakingRoom, world: World, remaining: list[Victim]) -> list[Action]:
    missing = [
        each
        for each in remaining
        if each.pod.uid not in run.moves
        and not _is_held(world, each)
        and world.now >= phase.holds_sent.get(each.pod.uid, 0) + _HOLD_SHOWN_WITHIN
    ]
    phase.holds_sent = phase.holds_sent | {each.pod.uid: world.now for each in missing}
    return [
        HoldPlace(each.pod, each.move.node, each.move.held_against_equals) for each in missing if each.move
    ]


def due_now(run: Run, phase: MakingRoom, world: World, remaining: list[Victim]) -> list[Victim]:
    """The victims to detach or evict next."""
    moves = [each for each in remaining if each.move]
    if not moves:
        return remaining
    starting = [each for victim in moves if victim.starts_first and (each := _followed(run, world, victim))]
    if available := [each.victim for each in starting if _may_go(world, each)]:
        return available
    has_room = [
        each
        for each in moves
        if phase.free_places.get(each.pod.uid)
        and _is_held(world, each)
        and not (each.starts_first and each.pod.uid in run.moves)
    ]
    if starting or any(each.starts_first for each in has_room):
        return _to_start(run, phase, world, [each for each in has_room if each.starts_first])
    return has_room


def awaits_room(run: Run, phase: MakingRoom, remaining: list[Victim]) -> bool:
    """Whether some move cannot start until a review finds its place free."""
    return any(
        each.move and not (each.pod.uid in run.moves or phase.free_places.get(each.pod.uid))
        for each in remaining
    )


def _to_start(run: Run, phase: MakingRoom, world: World, victims: list[Victim]) -> list[Victim]:
    """The scheduler may give a replacement another's place. So where places are few, the one with the fewest
    goes alone, and the others wait until it is bound.
    """
    if world.now < run.started + _OTHERS_HOLD_WITHIN and any(
        each.move and each.move.held for each in victims
    ):
        return []
    being_placed, chosen, surged = world.replacements.being_placed(world.now), [], Counter[str]()
    for victim in sorted(victims, key=lambda each: phase.free_places[each.pod.uid]):
        deployment = deployment_of(world.cluster, victim.pod.template)
        workload = victim.pod.template.lifecycle.workload
        if deployment and world.replacements.extra_pods(workload) + surged[workload] < deployment.surge:
            surged[workload] += 1
            chosen.append(victim)
    if not chosen or not being_placed.isdisjoint(run.moves):
        return []
    to_spare = phase.free_places[chosen[0].pod.uid] - len(being_placed)
    return chosen if to_spare >= len(victims) else chosen[: int(to_spare > 0)]


def _followed(run: Run, world: World, victim: Victim) -> Followed | None:
    return world.replacements.moves.get(victim.pod.uid) if victim.pod.uid in run.moves else None


def _is_available(world: World, followed: Followed, for_seconds: float = 0) -> bool:
    deployment = deployment_of(world.cluster, followed.victim.pod.template)
    if followed.lost or not deployment:
        return False
    return world.now >= followed.ready_since + deployment.min_ready + for_seconds


def _may_go(world: World, followed: Followed) -> bool:
    """Whether the service would be whole without the old pod, and its PDB knows that."""
    old = world.cluster.detached.get(followed.victim.pod.uid)
    if not (old and _is_available(world, followed)):
        return False
    pdbs = world.cluster.pdb_index.over(old.template)
    return all(pdb.allowed or (not old.ready and pdb.frees_unready) for pdb in pdbs)


def _is_held(world: World, victim: Victim) -> bool:
    if not (victim.move and victim.move.held):
        return True
    holder = world.cluster.place_holders.get(victim.pod.uid)
    return holder is not None and holder.nominated == victim.move.node


def is_being_undone(run: Run, world: World) -> bool:
    victims = run.having(VictimState.Planned, VictimState.Refused)
    return any(is_unsettled(world.cluster, each.pod) for each in victims if each.starts_first)


def is_unsettled(cluster: Cluster, old: Pod) -> bool:
    """Whether a ReplicaSet has yet to take its pod back, or to delete the replacement.

    Until then the pod does not look movable, or its place looks taken, and a new plan might evict it instead.
    """
    if not ((pod := cluster.current(old)) and pod.runs):
        return False
    if pod.template.lifecycle.detached or not pod.owner:
        return True
    running, workload = cluster.running, pod.template.lifecycle.workload
    pods = [
        each
        for template, waiting in cluster.pending.items()
        if template.lifecycle.workload == workload
        for each in waiting.values()
    ]
    alike = running.used & (running.template == running.templates.slots[pod.template])
    pods += map(running.pod, np.flatnonzero(alike).tolist())
    deployment = deployment_of(cluster, pod.template)
    return deployment is not None and sum(not each.deadline for each in pods) > deployment.replicas
