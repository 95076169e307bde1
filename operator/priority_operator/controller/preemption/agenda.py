"""Which Pending pod to decide for next.

New pods come first, in the scheduler's order. Refused pods are looked at again whenever the cluster has
changed, but only within a small share of the CPU, so that thousands of them cost no more than a few.
"""

import heapq
from collections import OrderedDict
from math import inf

from priority_operator.model.pods import Pod
from priority_operator.planner.decision import queue_order
from priority_operator.planner.plan import Refusal
from priority_operator.policy.cluster import Cluster

CPU_SHARE = 0.005  # for each of the two rounds
CPU_SAVED_AT_MOST = 0.25
ROUND_PAUSE = 0.05

_Place = tuple[int, float, bool, float, float, str]


class Round:
    """Refused pods in turn, each with the number of the last change that it has seen."""

    def __init__(self) -> None:
        self.seen: OrderedDict[str, tuple[int, float]] = OrderedDict()
        self._paid_until = -inf

    def due_at(self, changes: int) -> float:
        for seen, at in self.seen.values():
            return max(self._paid_until, at + ROUND_PAUSE) if seen < changes else inf
        return inf

    def charge(self, seconds: float, now: float) -> None:
        self._paid_until = max(self._paid_until, now - CPU_SAVED_AT_MOST / CPU_SHARE) + seconds / CPU_SHARE


class Agenda:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.changes = 0
        self.refusals: dict[str, Refusal] = {}
        self._fresh: list[_Place] = []
        self._queued: set[str] = set()
        self._alarms: list[tuple[float, str]] = []
        self._alarm_at: dict[str, float] = {}
        self._backing_off: set[str] = set()
        # Pods that only a shield holds up must not queue behind the hopeless ones.
        self._hopeful, self._hopeless = Round(), Round()

    def __contains__(self, key: str) -> bool:
        return key in self._queued

    def add(self, pod: Pod) -> None:
        if pod.key not in self._queued:
            self._queued.add(pod.key)
            heapq.heappush(self._fresh, self._place(pod))

    def _place(self, pod: Pod) -> _Place:
        """Pods that the scheduler has yet to try go first: each failed try costs it a rate-limited call."""
        order = queue_order(self._cluster.node_table, pod)
        return *order[:2], bool(pod.waiting and pod.waiting.since), *order[2:]

    def back_off(self, key: str, until: float) -> None:
        self._backing_off.add(key)
        self._add_at(key, until)

    def is_backing_off(self, key: str) -> bool:
        return key in self._backing_off

    def _add_at(self, key: str, moment: float) -> None:
        if self._alarm_at.get(key) != moment:
            self._alarm_at[key] = moment
            heapq.heappush(self._alarms, (moment, key))

    def refused(self, pod: Pod, refusal: Refusal, now: float) -> None:
        self._leave_rounds(pod.key)
        self.refusals[pod.key] = refusal
        hopeful = any(obstacle.shield for obstacle in refusal.obstacles)
        (self._hopeful if hopeful else self._hopeless).seen[pod.key] = (self.changes, now)
        if refusal.until:
            self._add_at(pod.key, refusal.until)

    def forget(self, key: str) -> None:
        self._leave_rounds(key)
        self.refusals.pop(key, None)
        self._alarm_at.pop(key, None)
        self._backing_off.discard(key)

    def _leave_rounds(self, key: str) -> None:
        self._hopeful.seen.pop(key, None)
        self._hopeless.seen.pop(key, None)

    def next(self, now: float) -> tuple[str, Round | None] | None:
        """A pod's key, and the round to charge if it is refused again."""
        while self._alarms and self._alarms[0][0] <= now:
            moment, key = heapq.heappop(self._alarms)
            if self._alarm_at.get(key) == moment:
                del self._alarm_at[key]
                self._backing_off.discard(key)
                if pod := self._cluster.pods.get(key):
                    self.add(pod)
        while self._fresh:
            _, _, tried, _, _, key = heapq.heappop(self._fresh)
            pod = self._cluster.pods.get(key)
            if pod and pod.waiting and pod.waiting.since and not tried:
                heapq.heappush(self._fresh, self._place(pod))
                continue
            self._queued.remove(key)
            return key, None
        for each in (self._hopeful, self._hopeless):
            if each.due_at(self.changes) <= now:
                return each.seen.popitem(last=False)[0], each
        return None

    def due_at(self) -> float:
        if self._fresh:
            return -inf
        alarm = self._alarms[0][0] if self._alarms else inf
        return min(alarm, self._hopeful.due_at(self.changes), self._hopeless.due_at(self.changes))

    @property
    def awaits_change(self) -> bool:
        """Whether a round has caught up, so that the next change should wake the loop."""
        return any(each.seen and each.due_at(self.changes) == inf for each in (self._hopeful, self._hopeless))
