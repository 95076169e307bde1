"""The phase in which a run has nothing left to evict, and waits for the scheduler to bind its pods."""

from priority_operator.execution.actions import Next, Review, Wait, WakeScheduler
from priority_operator.execution.nominations import WATCH_LAG_LIMIT
from priority_operator.execution.reviews import (
    MEMBERS_AT_ONCE,
    REVIEW_EVERY,
    SHORTEST_REVIEW_GAP,
    next_members,
)
from priority_operator.execution.run import Binding, Run
from priority_operator.execution.world import Unbound, World
from priority_operator.model.pods import Pod
from priority_operator.planner.cost.damage import SLOW_AFTER
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.draft import stuck
from priority_operator.planner.plan import SOON
from priority_operator.planner.reasons import Reason

# Seconds that the scheduler gets once the room is free.
_SCHEDULER_RETRIES_AFTER = 300.0  # it misses some departures, and then tries the pod again after this long
BIND_TIMEOUT = _SCHEDULER_RETRIES_AFTER + 60
BIND_TIMEOUT_IF_IT_FITS = 10.0  # its longest back-off; no departure has to be noticed


def await_binding(run: Run, world: World, unbound: list[Unbound], just_reviewed: bool) -> Next:
    plan, phase, now = run.plan, run.phase, world.now
    if not isinstance(phase, Binding):
        run.phase = phase = Binding(
            since=now, free_since=now, reviewed_at=now, reconsider_at=now + SLOW_AFTER
        )
        phase.counts_on = frozenset(pod.uid for pod in _terminating(run, world, unbound))
        return Wait(now + REVIEW_EVERY)

    if leaving := _still_leaving(run, phase, world, unbound):
        phase.free_since = now
    if now - phase.free_since > (BIND_TIMEOUT_IF_IT_FITS if plan.fits_now else BIND_TIMEOUT):
        run.give_up(Reason.NotBound)
    elif not run.victims and plan.max_wait > SOON and now - run.started > SOON:
        run.give_up(Reason.Reconsidered)  # it only waits for slow pods, and there may be a faster way by now
    if run.ending:
        return []

    if just_reviewed:
        return Wait(now + REVIEW_EVERY)
    if now < phase.reviewed_at + SHORTEST_REVIEW_GAP:
        return Wait(phase.reviewed_at + SHORTEST_REVIEW_GAP)
    if reconsider := now >= phase.reconsider_at and any(pod.deadline > now + SOON for pod in leaving):
        phase.reconsider_at = now + SOON
    review = Review(plan, frozenset(), next_members(plan, phase.members_reviewed), reconsider=reconsider)
    phase.members_reviewed += MEMBERS_AT_ONCE
    return [review, WakeScheduler()] if _devices_are_free(run, world, unbound, leaving) else [review]


def _still_leaving(run: Run, phase: Binding, world: World, unbound: list[Unbound]) -> list[Pod]:
    """The terminating pods whose room the plan waits for.

    Those are its own victims, and the pods that were terminating on its nodes when it began to wait. A pod
    that stops later was no part of the plan, and on a busy node there would always be one.
    """
    terminating = _terminating(run, world, unbound)
    # The watch may take this long to show the victims of the plan that went just before this one.
    if world.now < phase.since + WATCH_LAG_LIMIT:
        phase.counts_on |= {pod.uid for pod in terminating}
    return [pod for pod in terminating if pod.uid in run.victims or pod.uid in phase.counts_on]


def _terminating(run: Run, world: World, unbound: list[Unbound]) -> list[Pod]:
    """On the plan's nodes, leaving out those that are stuck or slower than it is willing to wait."""
    nodes, due_by = {node for _, node in unbound}, world.now + run.plan.max_wait + SOON
    return [
        pod
        for pod in world.cluster.running.terminating.values()
        if pod.node in nodes and not stuck(pod, world.now) and pod.deadline <= due_by
    ]


def _devices_are_free(run: Run, world: World, unbound: list[Unbound], leaving: list[Pod]) -> bool:
    """Whether some pod that claims devices has nobody left to wait for, and is still not bound."""
    busy = {pod.node for pod in leaving if pod.uid in run.victims or not run.victims}
    return any(node not in busy and uses_devices(world.cluster, pod.template) for pod, node in unbound)
