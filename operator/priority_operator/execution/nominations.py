"""Holds a plan's room, by nominating each of its pods to the planned node."""

from priority_operator.execution.actions import Action, HoldPlace, Nominate
from priority_operator.execution.proofs import Proof
from priority_operator.execution.reviews import REVIEW_EVERY, SHORTEST_REVIEW_GAP
from priority_operator.execution.run import Binding, MakingRoom, Nominations, Run
from priority_operator.execution.world import Unbound, World
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.plan import Plan
from priority_operator.planner.reasons import Reason

WATCH_LAG_LIMIT = 3.0  # seconds by which a healthy watch may trail the answer to a write
_MOST_NOMINATIONS = 6  # rounds without an eviction between them; more means that someone keeps clearing them


def hold_room(run: Run, world: World, unbound: list[Unbound]) -> list[Action]:
    if run.unseen_nominations:
        _look_for_nominations(run, run.unseen_nominations, world.now, unbound)
    if run.unseen_nominations:
        return []
    if any(pod.waiting and pod.nominated and not pod.waiting.nominated_by_us for pod, _ in unbound):
        run.ending = Reason.NominatedElsewhere
    unheld = [each for each in unbound if _needs_nomination(run, world, each)]
    if run.ending or not unheld:
        return []
    match run.phase:
        case MakingRoom() as phase:
            phase.nominations += 1
            if phase.nominations > _MOST_NOMINATIONS:
                run.give_up(Reason.NominationCleared)
        case Binding(reviewed_at=reviewed_at):
            # Some schedulers clear the nomination at each attempt. The victims are gone, so giving up would
            # waste them: keep nominating, but slowly, and let a review that is overdue come first.
            run.pause(world.now + SHORTEST_REVIEW_GAP)
            if world.now - reviewed_at > 2 * REVIEW_EVERY:
                return []
    return [Nominate(pod, node) for pod, node in unheld]


def pod_group_holds(plan: Plan) -> list[HoldPlace]:
    """The scheduler clears the nomination of a PodGroup's member that fits while its gang does not.

    A place holder of a lower class then keeps the victims' replacements out, and lets the member in.
    """
    gang = plan.pod.template.lifecycle.gang
    return (
        [HoldPlace(each.pod, each.node, False) for each in plan.assignments] if gang and gang.quorum else []
    )


def _look_for_nominations(run: Run, sent: Nominations, now: float, unbound: list[Unbound]) -> None:
    """A nomination counts once the watch has shown it, which also proves the view of pods current."""
    pods = [pod for pod, _ in unbound if pod.uid in sent.versions]
    if all(pod.waiting and pod.waiting.version >= sent.versions[pod.uid] for pod in pods):
        if pods and sent.sent_at is not None:
            run.watch_proof = Proof(sent.sent_at)
    elif now < sent.deadline:
        return
    elif run.evicting or not run.victims:  # a plan that has evicted is not thrown away for this
        run.give_up(Reason.StaleView)
    run.unseen_nominations = None


def _needs_nomination(run: Run, world: World, unbound: Unbound) -> bool:
    pod, node = unbound
    if pod.nominated == node:
        return False
    # A pod that fits now needs none, unless it has devices: left to itself, the scheduler may keep choosing
    # one that is held for another pod.
    return bool(pod.nominated) or not run.plan.fits_now or uses_devices(world.cluster, pod.template)
