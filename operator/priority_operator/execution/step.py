"""Advances a run: the only place where a plan's state changes.

A step takes in the results of the last actions, looks at the view, and names the next actions. The driver
performs them all and steps again.
"""

from msgspec.structs import replace

from priority_operator.execution.actions import Action, Confirm, Next, Result, Reviewed, Wait
from priority_operator.execution.binding import await_binding
from priority_operator.execution.evictions import evict_next, first_checks
from priority_operator.execution.moves import is_being_undone
from priority_operator.execution.nominations import hold_room
from priority_operator.execution.results import absorb
from priority_operator.execution.reviews import REVIEW_LASTS
from priority_operator.execution.run import Ended, MakingRoom, Run, Starting, VictimState
from priority_operator.execution.world import Unbound, World
from priority_operator.planner.reasons import Reason

_MAY_ACT_POLL = 0.25  # seconds between looks at whether the Lease and the watches are back
# Seconds. The next plan for the pod is made only once this one's moves are undone, as it may need them again.
_UNDONE_WITHIN = 3.0
_UNDO_POLL = 0.05


def step(run: Run, results: list[Result], world: World) -> tuple[Run, Next]:
    """Returns a changed copy of the run. One that has ended asks for no actions."""
    run = replace(run, victims=dict(run.victims), phase=replace(run.phase))
    absorb(run, results, world.cluster, world.now)
    _follow_victims(run, world)
    unbound = _follow_preemptors(run, world)
    upcoming = [] if _is_over(run) else _advance(run, world, unbound, _just_reviewed(results, world.now))
    if not _is_over(run):
        return run, upcoming
    run.undone_by = run.undone_by or world.now + _UNDONE_WITHIN
    if run.ending is not Reason.Bound and world.now < run.undone_by and is_being_undone(run, world):
        return run, Wait(world.now + _UNDO_POLL)
    run.phase = Ended()
    return run, []


def _advance(run: Run, world: World, unbound: list[Unbound], just_reviewed: bool) -> Next:
    if run.paused_until and world.now < run.paused_until:
        return Wait(run.paused_until)
    if confirmations := _confirm_unanswered(run):
        return confirmations
    if not world.may_act:
        return Wait(world.now + _MAY_ACT_POLL)

    # The first checks travel with the nominations, which saves a round trip.
    checks: list[Action] = []
    if isinstance(run.phase, Starting):
        checks, run.phase = first_checks(run, run.phase), MakingRoom()
    if actions := hold_room(run, world, unbound) + checks:
        return actions
    if run.unseen_nominations:
        return Wait(run.unseen_nominations.deadline)
    if run.ending:
        return []

    if isinstance(run.phase, MakingRoom) and run.evicting:
        return evict_next(run, run.phase, world, just_reviewed)
    return await_binding(run, world, unbound, just_reviewed)


def _is_over(run: Run) -> bool:
    return run.ending is not None and not run.evicting


def _just_reviewed(results: list[Result], now: float) -> bool:
    return any(
        isinstance(each.outcome, Reviewed)
        and not each.outcome.verdict.adapted
        and now - each.outcome.at < REVIEW_LASTS
        for each in results
    )


def _follow_victims(run: Run, world: World) -> None:
    """A victim may stop before its turn. If an unanswered eviction may be why, the server is asked."""
    for victim in run.having(VictimState.Planned):
        pod, uid = world.cluster.current(victim.pod), victim.pod.uid
        if not (pod and pod.runs):
            run.victims[uid] = VictimState.Sent if uid in run.doubted else VictimState.Gone
            run.doubted -= {uid}


def _follow_preemptors(run: Run, world: World) -> list[Unbound]:
    bound, unbound = {**run.bound, **world.bindings}, []
    for each in run.plan.assignments:
        if each.pod.uid not in bound:
            pod = world.cluster.current(each.pod)
            if pod and pod.node:
                bound[pod.uid] = pod.node
            elif pod and pod.queued:
                unbound.append(Unbound(pod, each.node))
            else:
                run.give_up(Reason.PodGone)
    run.bound = bound
    if len(bound) == len(run.plan.assignments):
        run.ending = Reason.Bound  # whatever else went wrong on the way
    return unbound


def _confirm_unanswered(run: Run) -> list[Action]:
    if not (unanswered := run.having(VictimState.Sent)):
        return []
    record_of = {each.uid: record.name for record in run.records for each in record.spec.victims}
    return [Confirm(each, record_of[each.pod.uid]) for each in unanswered]
