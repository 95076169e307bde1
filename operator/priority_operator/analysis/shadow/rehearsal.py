"""One round in the shadow cluster: its Pending pods get room as they would after adoption.

A round is played in waves. In each, the scheduler binds the pods that fit, and the operator plans for the
others on one draft. Then those plans play out: the victims go, and their replacements wait for the next wave.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

import numpy as np

from priority_operator.analysis.shadow.episode import Changes, Differences
from priority_operator.analysis.shadow.records import ShadowRecords
from priority_operator.analysis.shadow.shadow_cluster import ShadowCluster, seat_key
from priority_operator.execution.planning import Interrupted
from priority_operator.model.arrays import Mask
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.decision import decide_for, queue_order
from priority_operator.planner.draft import Draft
from priority_operator.planner.moves.movers import may_have_movers
from priority_operator.planner.plan import Assignment, Plan, Refusal
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.policies import read_policy
from priority_operator.policy.resources import EvictionSpec

_MOVES_FIRST = read_policy(
    EvictionSpec, b'{"metadata": {"name": "(moves first)"}, "spec": {"asPreemptor": {"moves": "First"}}}'
)


class Timekeeper(Protocol):
    def pause(self) -> None:
        """Called often. It may block, so that other work goes on."""

    def has_time(self, namespace: str) -> bool: ...

    def timing(self, pod: Pod) -> AbstractContextManager[Callable[[], None]]:
        """Gives a `check_time` for one decision. Raises Interrupted if that takes too long, or fails."""


def rehearse(view: Cluster, differences: Differences, now: float, timekeeper: Timekeeper) -> Changes:
    """Takes a copy of the real view, and changes it."""
    return _Round(view, differences.copy(), now, timekeeper).play()


class _Round:
    def __init__(self, view: Cluster, differences: Differences, now: float, timekeeper: Timekeeper) -> None:
        self._shadow = ShadowCluster(view, differences, now, timekeeper.pause)
        self._records = ShadowRecords(self._shadow, differences)
        self._timekeeper = timekeeper
        self._refusals: dict[str, Refusal] = {}  # of the latest wave, by UID

    def play(self) -> Changes:
        shadow = self._shadow
        while self._bind_those_that_fit() or self._make_room():
            pass
        for pod in filter(shadow.is_adopted, shadow.waiting()):
            refusal = self._refusals.get(pod.uid)
            if refusal is None or refusal.names(Reason.SelectorsPending):
                shadow.changes.alarms.append(shadow.now)
                continue
            if refusal.until:
                shadow.changes.alarms.append(refusal.until)
            if not (refusal.until and refusal.names(Reason.GroupIncomplete)):
                self._records.left_waiting(pod, refusal)
        self._records.needed_no_victims()
        return shadow.changes

    def _queue(self) -> list[Pod]:
        """As the operator's. But a pod that was refused before must not use up the time of a new one."""
        shadow = self._shadow

        def order(pod: Pod) -> tuple[object, ...]:
            refused = shadow.seats[seat_key(pod)].refused
            return -pod.priority, refused, queue_order(shadow.view.node_table, pod)

        return sorted(shadow.waiting(), key=order)

    def _bind_those_that_fit(self) -> bool:
        draft, places, too_large = self._shadow.draft(), [], set[Template]()
        try:
            for pod in self._queue():
                assert pod.waiting
                if pod.template in too_large or not self._timekeeper.has_time(pod.namespace):
                    continue
                real = self._shadow.real.get(pod.uid)
                if pod.waiting.unmodelled and not (real and real.node):  # it may lack more than room
                    continue
                with self._timekeeper.timing(pod) as draft.check_time:
                    fits = Fit(draft, pod.template).as_is
                if fits.any():
                    places.append((pod, node := _schedulers_choice(draft, pod, fits, real)))
                    draft.hold(pod, node)
                else:
                    too_large.add(pod.template)
        except Interrupted:
            self._give_up(pod)
            return True
        for pod, node in places:
            self._shadow.bind(pod, node)
        return bool(places)

    def _make_room(self) -> bool:
        shadow = self._shadow
        pods, draft = list(filter(shadow.is_adopted, self._queue())), shadow.draft()
        self._refusals = {}
        plans, too_slow = self._decide(draft, pods, self._refusals)
        alternatives = self._with_moves_first(plans)
        for plan in plans:
            self._records.planned(plan, alternatives)
        shadow.evict(victim for plan in plans for victim in plan.victims)
        for each in (each for plan in plans for each in plan.assignments):
            shadow.bind(each.pod, each.node)
        if too_slow:
            self._give_up(too_slow)
        return bool(plans or too_slow)

    def _decide(
        self, draft: Draft, pods: list[Pod], refusals: dict[str, Refusal]
    ) -> tuple[list[Plan], Pod | None]:
        """Stops at a pod that takes too long, and returns that too."""
        plans: list[Plan] = []
        for pod in pods:
            if pod.uid in refusals or draft.is_planned(pod) or not self._timekeeper.has_time(pod.namespace):
                continue
            if plans and pod.priority > plans[-1].priority:  # it could take the room of a gang's lower part
                break
            try:
                with self._timekeeper.timing(pod) as draft.check_time:
                    decision = decide_for(draft, pod)
            except Interrupted:
                return plans, pod
            if isinstance(decision, Plan):
                plans.append(decision)
            else:
                refusals |= dict.fromkeys((each.uid for each in (pod, *decision.pods)), decision)
        return plans, None

    def _with_moves_first(self, plans: list[Plan]) -> dict[str, Assignment]:
        """The same wave under `moves: First`, by UID. Those plans share the free room too."""
        view = self._shadow.view
        if not (may_have_movers(view) and any(not each.move for plan in plans for each in plan.victims)):
            return {}
        view = view.fork()
        view.eviction_policies[_MOVES_FIRST.key] = _MOVES_FIRST  # not `put`: it says nothing of victims
        draft = Draft(view, self._shadow.now, observing=True)
        others, _ = self._decide(draft, [plan.pod for plan in plans], {})
        return {each.pod.uid: each for plan in others for each in plan.assignments}

    def _give_up(self, slow: Pod) -> None:
        """Its replicas and its gang would be as slow."""
        lifecycle = slow.template.lifecycle
        for pod in self._shadow.waiting():
            if pod.template is slow.template or lifecycle.same_gang(pod.template.lifecycle):
                self._shadow.drop(pod)


def _schedulers_choice(draft: Draft, pod: Pod, fits: Mask, real: Pod | None) -> str:
    """The node that it really chose, if that has room in the shadow too. Otherwise the emptiest."""
    if real and real.node in draft.cluster.nodes and fits[draft.nodes.slots[real.node]]:
        return real.node
    slots, average = np.flatnonzero(fits), draft.nodes.average
    free = np.zeros(len(slots))
    for resource in average.keys() & {"cpu", "memory"}:
        free += draft.free(resource, pod.priority)[slots] / average[resource]
    return draft.nodes.name(int(slots[np.lexsort((draft.nodes.name_order[slots], -free))[0]]))
