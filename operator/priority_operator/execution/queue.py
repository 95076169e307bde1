"""The Pending pods that are our business: what is known of each, and which to decide for next.

New pods come first, in the scheduler's order. Refused pods are looked at again whenever the cluster has
changed, but only within a small share of the CPU, so that thousands of them cost no more than a few.
"""

import heapq
from collections import OrderedDict
from dataclasses import dataclass
from math import inf

from priority_operator.model.pods import Pod
from priority_operator.planner.decision import queue_order
from priority_operator.planner.plan import Refusal
from priority_operator.planner.reasons import Is, Reason
from priority_operator.policy.cluster import Cluster

CPU_SHARE = 0.005  # for each round of lone pods
CPU_SHARE_FOR_GANGS = 0.05
CPU_SHARE_FOR_RECENT = 0.1
RECENT = 30.0  # what a new refusal rests on is often still in motion: another plan, a rival, a rollout
CPU_SAVED_AT_MOST = 0.25
WALL_SHARE = 0.1  # for any round: a throttled process may have less CPU in all than these shares
ROUND_PAUSE = 0.05
LONGEST_BACK_OFF = 30.0
FREE_RETRIES = 3
_SHORT_LIVED = 2.0  # seconds; plans that last longer cannot make a tight loop

_Place = tuple[int, float, bool, float, float, str]


@dataclass(slots=True)
class Entry:
    pod: Pod
    queued: bool = False
    alarm: float = 0
    backing_off: bool = False
    refusal: Refusal | None = None
    refused_since: float = 0  # for the same reason
    ending: Reason | None = None  # of its last plan
    failed_plans: int = 0
    left_unbound: bool = False  # the scheduler did not bind it although it fitted
    pdb_blocked_since: float = 0
    told: object = None  # the news in its last Event

    @property
    def tried(self) -> bool:
        return bool(self.pod.waiting and self.pod.waiting.since)

    @property
    def waits(self) -> bool:
        """Another scheduler may never say that it has tried."""
        return self.tried or bool(self.refusal and self.refusal.reason is Reason.OtherScheduler)

    def waits_since(self, cluster: Cluster) -> float:
        since = self.pod.waiting.since if self.pod.waiting else 0
        return max(since or self.pod.started, cluster.ungated_at.get(self.pod.uid, 0))


class Round:
    """Refused pods in turn, each with the number of the last change that it has seen."""

    def __init__(self, cpu_share: float) -> None:
        self._share = cpu_share
        self.seen: OrderedDict[str, tuple[int, float]] = OrderedDict()
        self._paid_until = self._taken_at = self._rests_until = -inf

    def due_at(self, changes: int) -> float:
        for seen, at in self.seen.values():
            return max(self._paid_until, self._rests_until, at + ROUND_PAUSE) if seen < changes else inf
        return inf

    def take(self, now: float) -> str:
        self._taken_at = now
        return self.seen.popitem(last=False)[0]

    def charge(self, seconds: float, now: float) -> None:
        self._rests_until = max(self._rests_until, now - 1) + (now - self._taken_at) / WALL_SHARE
        self._paid_until = (
            max(self._paid_until, now - CPU_SAVED_AT_MOST / self._share) + seconds / self._share
        )


class PendingQueue:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.entries: dict[str, Entry] = {}  # by UID, as are the indexes below
        self._changes = 0
        self._fresh: list[tuple[_Place, str]] = []
        self._alarms: list[tuple[float, str]] = []
        self._parked: set[str] = set()
        # Pods that only a shield holds up must not queue behind the hopeless ones, nor either behind a gang.
        self._rounds = self._recent, self._hopeful, self._hopeless, self._gangs = (
            Round(CPU_SHARE_FOR_RECENT),
            Round(CPU_SHARE),
            Round(CPU_SHARE),
            Round(CPU_SHARE_FOR_GANGS),
        )

    def add(self, pod: Pod, afresh: bool = False) -> Entry:
        """A refusal stands while only the verdict changes, or a gang would be planned for each member."""
        old = self.entries[pod.uid].pod if pod.uid in self.entries else None
        entry = self._entry(pod)
        same = old and (old.template, old.nominated) == (pod.template, pod.nominated)
        if not entry.backing_off and (afresh or not (entry.refusal and same)):
            self._push(entry)
        if entry.tried:
            while self._parked:
                self._push(self.entries[self._parked.pop()])
        return entry

    def _entry(self, pod: Pod) -> Entry:
        entry = self.entries.get(pod.uid) or self.entries.setdefault(pod.uid, Entry(pod))
        entry.pod = pod
        return entry

    def _push(self, entry: Entry) -> None:
        if not entry.queued:
            entry.queued = True
            heapq.heappush(self._fresh, (self._place(entry), entry.pod.uid))

    def _place(self, entry: Entry) -> _Place:
        """Pods that the scheduler has yet to try go first: each failed try costs it a rate-limited call."""
        order = queue_order(self._cluster.node_table, entry.pod)
        return *order[:2], entry.tried, *order[2:]

    def forget(self, uid: str) -> None:
        self._unlist(uid)
        self.entries.pop(uid, None)

    def _unlist(self, uid: str) -> None:
        for each in self._rounds:
            each.seen.pop(uid, None)
        self._parked.discard(uid)

    def _decided(self, pod: Pod, refusal: Refusal | None, alarm: float = 0) -> Entry:
        self._unlist(pod.uid)
        entry = self.entries.get(pod.uid) or self._entry(pod)
        entry.queued, entry.refusal, entry.backing_off = False, refusal, False
        if alarm and alarm != entry.alarm:
            heapq.heappush(self._alarms, (alarm, pod.uid))
        entry.alarm = alarm
        return entry

    def park(self, pod: Pod) -> None:
        """Until the scheduler has tried it, or found no node for a pod ahead of it."""
        self._decided(pod, None)
        self._parked.add(pod.uid)

    def planned(self, pod: Pod) -> None:
        self._decided(pod, None)

    def refused(self, pod: Pod, refusal: Refusal, now: float) -> Entry:
        before = self.entries[pod.uid].refusal if pod.uid in self.entries else None
        entry = self._decided(pod, refusal, refusal.until)
        if not before or before.reason is not refusal.reason:
            entry.refused_since = now
        entry.pdb_blocked_since = (entry.pdb_blocked_since or now) if refusal.pdbs_alone else 0
        self._round_for(entry, refusal, now).seen[pod.uid] = (self._changes, now)
        return entry

    def _round_for(self, entry: Entry, refusal: Refusal, now: float) -> Round:
        if entry.pod.template.lifecycle.gang:
            return self._gangs
        if now < entry.refused_since + RECENT:
            return self._recent
        return self._hopeful if any(each.shield for each in refusal.obstacles) else self._hopeless

    def plan_ended(self, pod: Pod, ending: Reason, started: float, now: float) -> Entry:
        """Plans that keep falling through slow down. One that stood until a higher pod came did not."""
        progress = Is.PROGRESS in ending.traits or (
            ending is Reason.RoomTaken and now - started > _SHORT_LIVED
        )
        entry = self._entry(pod)
        entry.ending = ending
        entry.left_unbound |= ending is Reason.NotBound
        entry.failed_plans += not progress
        exponent = entry.failed_plans - 1 - (0 if Is.BACKS_OFF in ending.traits else FREE_RETRIES)
        if exponent >= 0 and not progress:
            self._decided(
                pod, None, now + min(LONGEST_BACK_OFF, 0.1 * 2 ** min(exponent, 10))
            ).backing_off = True
        else:
            self._push(entry)
        return entry

    def pdb_blocked_since(self, pod: Pod) -> float:
        entry = self.entries.get(pod.uid)
        return entry.pdb_blocked_since if entry else 0

    def cluster_changed(self) -> bool:
        """Returns whether a round had caught up, so that something is due sooner now."""
        caught_up = any(each.seen and each.due_at(self._changes) == inf for each in self._rounds)
        self._changes += 1
        return caught_up

    def next(self, now: float) -> tuple[Entry, Round | None] | None:
        """With the round to charge if it is refused again."""
        while self._alarms and self._alarms[0][0] <= now:
            moment, uid = heapq.heappop(self._alarms)
            if (entry := self.entries.get(uid)) and entry.alarm == moment:
                entry.alarm, entry.backing_off = 0, False
                self._push(entry)
        while self._fresh:
            place, uid = heapq.heappop(self._fresh)
            entry = self.entries.get(uid)
            if entry and entry.queued and entry.tried and not place[2]:
                heapq.heappush(self._fresh, (self._place(entry), uid))
            elif entry and entry.queued:
                entry.queued = False
                return entry, None
        self._move_on_from_recent(now)
        for each in self._rounds:
            if each.due_at(self._changes) <= now:
                return self.entries[each.take(now)], each
        return None

    def _move_on_from_recent(self, now: float) -> None:
        """Without another look, or thousands would keep its larger share for minutes."""
        while self._recent.due_at(self._changes) <= now:
            uid = next(iter(self._recent.seen))
            entry = self.entries[uid]
            assert entry.refusal
            later = self._round_for(entry, entry.refusal, now)
            if later is self._recent:
                return
            later.seen[uid] = self._recent.seen.pop(uid)
            self._changes += 1  # it is due, and a round asks only its first pod whether any is

    def due_at(self) -> float:
        if self._fresh:
            return -inf
        alarm = self._alarms[0][0] if self._alarms else inf
        return min(alarm, *(each.due_at(self._changes) for each in self._rounds))
