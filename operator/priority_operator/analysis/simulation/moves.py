"""Plays the moves of one plan, in the order that `execution/moves.py` keeps on a real cluster.

They go in waves: all that have a free place and are within their Deployment's surge. As with evictions, the
clock stands still meanwhile. The time that they take is added to the preemptor's delay.
"""

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from priority_operator.analysis.move_terms import order_of
from priority_operator.analysis.simulation.placer import ExactPlacer
from priority_operator.analysis.simulation.replica import Replica
from priority_operator.analysis.simulation.variation import OLD_POD_STOPS_LATE
from priority_operator.model.arrays import Mask
from priority_operator.planner.moves.movers import deployment_of
from priority_operator.planner.moves.places import open_nodes
from priority_operator.planner.plan import Plan, Victim
from priority_operator.planner.reasons import Reason

if TYPE_CHECKING:
    from priority_operator.analysis.simulation.run import SimulationRun


class Moves:
    def __init__(self, run: SimulationRun, placer: ExactPlacer, plan: Plan) -> None:
        self._run, self._placer, self._plan = run, placer, plan
        self._remaining = plan.moves
        self._preemptors = {each.pod.uid: part.pod.key for part in plan.assignments for each in part.victims}
        self._stopping: list[Victim] = []  # old pods that still count against their quotas
        self.done: list[Victim] = []
        self.failure = ""  # in words, if a replacement was refused

    @property
    def seconds(self) -> float:
        return max((each.move.seconds for each in self.done if each.move), default=0)

    def play(self) -> Reason | None:
        """Returns why the plan ends early, if it does. The moves that were finished by then stay so."""
        ending = None
        while self._remaining and not ending:
            ending = self._play_wave(self._next_wave())
        for each in self._stopping:
            self._run.hold_quota(each.pod, self._replica(each).origin, each.gone_after)
        self._release_quota()
        return ending

    def _next_wave(self) -> list[Victim]:
        """Replacements that start first go first, and of those the ones with the fewest places."""
        places = {each.pod.uid: np.count_nonzero(self._places(each)) for each in self._remaining}
        has_room = [each for each in self._remaining if places[each.pod.uid]]
        wave, surged = [], Counter[str]()
        for each in sorted(has_room, key=lambda each: places[each.pod.uid]):
            deployment = deployment_of(self._placer.draft.cluster, each.pod.template)
            if each.starts_first and deployment and surged[deployment.key] < deployment.surge:
                surged[deployment.key] += 1
                wave.append(each)
        return wave or has_room

    def _play_wave(self, wave: list[Victim]) -> Reason | None:
        if not wave:
            if not self.done:  # or the same plan would be made for ever
                return self._fail(self._remaining[0], "Its place never became free.")
            return Reason.NoPlace
        # In a chain, the earlier pods have stopped by now, since this wave needs their room.
        in_chain = any(each.move and each.move.held for each in wave)
        if in_chain or not self._run.variation.happens(OLD_POD_STOPS_LATE):
            self._release_quota()
        if wave[0].starts_first and (ending := self._admit_replacements(wave)):
            return ending
        for victim in wave:
            if not (places := self._places(victim)).any():  # the scheduler gave its place to another
                return Reason.NoPlace
            self._move(victim, self._placer.pick(places, self._run.variation))
        return None

    def _admit_replacements(self, wave: list[Victim]) -> Reason | None:
        """They all run beside their old pods. If one is refused, the whole wave is undone."""
        run, admitted, ending = self._run, [], None
        for victim in wave:
            origin = self._replica(victim).origin
            template = run.baseline.admitted(victim.pod.template, origin.request)
            why = template if isinstance(template, str) else run.quotas.refusal(template, origin.details)
            if why or isinstance(template, str):
                ending = self._fail(victim, why)
                break
            run.quotas.charge(template, origin.details)
            admitted.append((template, origin.details))
        for template, details in admitted:
            run.quotas.charge(template, details, -1)
        return ending

    def _fail(self, victim: Victim, why: str) -> Reason:
        self._placer.note_failed_move(victim.pod)
        self.failure = f"The move of {victim.pod.key} fails for want of a replacement. {why}"
        return Reason.MoveFailed

    def _places(self, victim: Victim) -> Mask:
        """Where the scheduler could bind its replacement now. It knows only of the places that are held."""
        draft, plan = self._placer.draft, self._plan
        assert victim.move
        with draft.trial():
            for part in plan.assignments:
                draft.hold(part.pod, part.node)
            for other in self._remaining:
                if other.move and other.move.held and other is not victim:
                    draft.hold(draft.stand_in(other.pod, plan.priority), other.move.node)
            fits = open_nodes(draft, victim.pod, victim.starts_first)
        if victim.move.held:
            return fits & draft.nodes.named((victim.move.node,))
        return fits & ~draft.nodes.named(tuple(part.node for part in plan.assignments))

    def _move(self, victim: Victim, node: str) -> None:
        run, replica = self._run, self._replica(victim)
        fate = replica.fate
        fate.move, fate.moved_for = order_of(victim), self._preemptors[victim.pod.uid]
        fate.lost_work = round(fate.lost_work + victim.lost_work, 6)
        run.remove(replica)
        if run.recreate(replica) and (pod := run.make_pod(replica)):
            run.bind(replica, pod, node)
            self._placer.note_replacement(pod)
        if victim.starts_first:
            run.quotas.charge(victim.pod.template, replica.origin.details)
            self._stopping.append(victim)
        self._remaining.remove(victim)
        self.done.append(victim)

    def _release_quota(self) -> None:
        while self._stopping:
            victim = self._stopping.pop()
            self._run.quotas.charge(victim.pod.template, self._replica(victim).origin.details, -1)

    def _replica(self, victim: Victim) -> Replica:
        return self._run.replica_of(victim.pod)
