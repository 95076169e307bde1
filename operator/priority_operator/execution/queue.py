"""The Pending pods that are our business: what is known of each, and which to decide for next.

A pod is due when it is new or has changed, when a time that it waited for has come, or when `rechecks.py`
says so. `turns.py` puts the pods that are due in order.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import inf

from priority_operator.execution.rechecks import GANGS, HOPELESS, RECENT, SHIELDED, Cost, Pace, Rechecks
from priority_operator.execution.turns import Line, Turns
from priority_operator.model.pods import Pod
from priority_operator.planner.decision import queue_order
from priority_operator.planner.plan import Refusal
from priority_operator.planner.reasons import Is, Reason
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.keyed_heap import KeyedHeap

RECENT_FOR = 30.0  # seconds for which a refusal is recent: the default grace period of a pod in its way

FREE_RETRIES = 3  # plans that may fall through, as in a busy cluster they do, before their pod pauses
_FIRST_BACK_OFF, _LONGEST_BACK_OFF = 0.1, 30.0  # seconds; each further failure doubles the pause
_SHORT_LIVED = 2.0  # seconds; plans that last longer cannot make a tight loop


@dataclass(slots=True)
class Entry:
    pod: Pod
    refusal: Refusal | None = None
    refused_since: float = 0  # for the same reason
    pdb_blocked_since: float = 0
    hopeless_at: float = 0  # when it last waited for something that stock preemption would wait for too
    moving_since: float = 0  # when its first plan with moves began
    awaits_selectors_since: float = 0  # while its device selectors are evaluated in the background
    told: tuple[object, ...] = ()  # what its latest Events were about

    ending: Reason | None = None  # of its last plan
    failed_plans: int = 0
    back_off: float = 0  # seconds of its last pause
    backing_off: bool = False
    left_unbound: bool = False  # the scheduler did not bind it although it fitted

    # A gang's members share these. `controller/preemption/long_searches.py` says what they lead to.
    slow: bool = False  # its decision needs a long search
    searched_in_vain: bool = False  # and the last one found no room
    wanted_nodes: frozenset[str] = frozenset()  # where one found room that another pod took meanwhile

    @property
    def tried(self) -> bool:
        """Whether the scheduler has found no node for it."""
        return bool(self.pod.waiting and self.pod.waiting.since)

    @property
    def waits(self) -> bool:
        """Whether it counts as waiting. Another scheduler may never say that it has tried."""
        return self.tried or bool(self.refusal and self.refusal.reason is Reason.OtherScheduler)

    def waits_since(self, cluster: Cluster) -> float:
        since = self.pod.waiting.since if self.pod.waiting else 0
        return max(since or self.pod.started, cluster.ungated_at.get(self.pod.uid, 0))


class PendingQueue:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.entries: dict[str, Entry] = {}  # by UID, as are the others
        self._due = Turns()
        self._alarms = KeyedHeap[str, float]()
        self._rechecks = Rechecks()
        self._awaiting_scheduler = KeyedHeap[str, int]()  # by priority

    # What makes a pod due

    def add(self, pod: Pod, afresh: bool = False) -> Entry:
        """A refusal outlasts a change of status, or a gang would be planned again for each member."""
        old = self.entries[pod.uid].pod if pod.uid in self.entries else None
        entry = self._entry(pod)
        same = old and (old.template, old.nominated) == (pod.template, pod.nominated)
        if not entry.backing_off and (afresh or not (entry.refusal and same)):
            self._make_due(entry)
        waiting = self._awaiting_scheduler
        while entry.tried and waiting and waiting.first()[0] <= pod.priority:
            self._make_due(self.entries[waiting.first()[1]])
        return entry

    def cluster_changed(self) -> bool:
        """Returns whether something may be due sooner now."""
        return self._rechecks.cluster_changed()

    @property
    def changes(self) -> int:
        return self._rechecks.changes

    def _entry(self, pod: Pod) -> Entry:
        if not (entry := self.entries.get(pod.uid)):
            entry = Entry(pod)
            if fellow := next(self.gang_of(pod), None):
                entry.slow, entry.searched_in_vain = fellow.slow, fellow.searched_in_vain
            self.entries[pod.uid] = entry
        entry.pod = pod
        return entry

    def gang_of(self, pod: Pod) -> Iterator[Entry]:
        """The entries of a pod and of the other Pending members of its gang."""
        gang = pod.template.lifecycle.gang
        uids = (self._cluster.pending_gangs.get(gang.key) if gang else None) or (pod.uid,)
        return filter(None, map(self.entries.get, uids))

    def _make_due(self, entry: Entry, recheck: bool = False) -> None:
        """Pods that the scheduler has yet to try go first: each failed try costs it a rate-limited call."""
        pod = entry.pod
        _, arrival, *rest = queue_order(self._cluster.node_table, pod)
        line = Line(pod.priority, pod.namespace, entry.slow)
        self._due.put(pod.uid, line, (recheck, arrival, entry.tried, *rest))
        self._awaiting_scheduler.discard(pod.uid)

    # Whose turn it is

    def next(
        self,
        now: float,
        may_go: Callable[[Entry], bool] = lambda entry: True,
        has_room: Callable[[Pod], bool] = lambda pod: True,
    ) -> Entry | None:
        """The caller must then say what became of the pod, by one of the methods below.

        Pods that may not go are passed over. Those without room for a plan are passed only by their equals,
        since lower pods would take the room in the cluster that they need.
        """
        while self._alarms and self._alarms.first()[0] <= now:
            entry = self.entries[self._alarms.first()[1]]
            self._alarms.discard(entry.pod.uid)
            entry.backing_off = False
            self._make_due(entry)
        for uid in self._rechecks.take_due(now, lambda uid: _pace(self.entries[uid], now)):
            if uid not in self._due:
                self._make_due(self.entries[uid], recheck=True)
        lowest = -inf
        for entry in map(self.entries.__getitem__, self._due.candidates()):
            if entry.pod.priority < lowest:
                break
            if not has_room(entry.pod):
                lowest = entry.pod.priority
            elif may_go(entry):
                self._due.take(entry.pod.uid)
                return entry
        return None

    def due_at(self) -> float:
        return -inf if self._due else self.more_due_at()

    def more_due_at(self) -> float:
        """When time alone makes another pod due."""
        return min(self._alarms.first()[0] if self._alarms else inf, self._rechecks.due_at())

    def charge(self, pod: Pod, cost: Cost, now: float) -> None:
        """Call it before saying what was decided."""
        self.charge_turn(pod, cost.clock)
        self._rechecks.charge(pod.uid, cost, now)

    def charge_turn(self, pod: Pod, seconds: float) -> None:
        self._due.charge(pod.namespace, seconds)

    # What became of a pod

    def forget(self, uid: str) -> None:
        for index in (self._alarms, self._awaiting_scheduler):
            index.discard(uid)
        self._due.remove(uid)
        self._rechecks.remove(uid)
        self.entries.pop(uid, None)

    def planned(self, pod: Pod) -> None:
        entry = self._decided(pod, None)
        entry.searched_in_vain, entry.wanted_nodes, entry.awaits_selectors_since = False, frozenset(), 0

    def refused(self, pod: Pod, refusal: Refusal, now: float) -> Entry:
        before = self.entries[pod.uid].refusal if pod.uid in self.entries else None
        entry = self._decided(pod, refusal, refusal.until)
        if not before or before.reason is not refusal.reason:
            entry.refused_since = now
        entry.pdb_blocked_since = (entry.pdb_blocked_since or now) if refusal.pdbs_alone else 0
        self._rechecks.add(pod.uid, pod.namespace, _pace(entry, now), now)
        return entry

    def await_scheduler(self, pod: Pod) -> None:
        """It is due again when the scheduler has found no node for it, or for an equal or higher pod."""
        self._decided(pod, None)
        self._awaiting_scheduler.put(pod.uid, pod.priority)

    def postpone(self, pod: Pod, until: float) -> None:
        self._decided(pod, None, until)

    def proved_slow(self, pod: Pod) -> None:
        """It stays due, with its gang, in a line that can wait while the namespace's quick pods go ahead."""
        taken = self.entries[pod.uid]
        for entry in (taken, *self.gang_of(pod)):
            moves = not entry.slow and entry.pod.uid in self._due
            entry.slow = True
            if moves or entry is taken:
                self._make_due(entry, recheck=entry.searched_in_vain)

    def plan_ended(self, pod: Pod, ending: Reason, started: float, now: float) -> Entry:
        """A pod whose plans keep falling through pauses for ever longer.

        It is not held against the pod if its plan stood for a while and a higher pod then took the room.
        """
        excused = Is.PROGRESS in ending.traits or (
            ending is Reason.RoomTaken and now - started > _SHORT_LIVED
        )
        entry = self._entry(pod)
        entry.ending = ending
        entry.left_unbound |= ending is Reason.NotBound
        entry.failed_plans += not excused
        if not excused and (Is.BACKS_OFF in ending.traits or entry.failed_plans > FREE_RETRIES):
            entry.back_off = min(_LONGEST_BACK_OFF, 2 * entry.back_off or _FIRST_BACK_OFF)
            self._decided(pod, None, now + entry.back_off).backing_off = True
        else:
            self._make_due(entry)
        return entry

    def _decided(self, pod: Pod, refusal: Refusal | None, alarm: float = 0) -> Entry:
        entry = self.entries.get(pod.uid) or self._entry(pod)
        entry.refusal, entry.backing_off = refusal, False
        self._due.remove(pod.uid)
        self._awaiting_scheduler.discard(pod.uid)
        if not refusal:
            self._rechecks.remove(pod.uid)
        if alarm:
            self._alarms.put(pod.uid, alarm)
        else:
            self._alarms.discard(pod.uid)
        return entry

    def pdb_blocked_since(self, pod: Pod) -> float:
        entry = self.entries.get(pod.uid)
        return entry.pdb_blocked_since if entry else 0

    def moving_since(self, pod: Pod) -> float:
        entry = self.entries.get(pod.uid)
        return entry.moving_since if entry else 0


def _pace(entry: Entry, now: float) -> Pace:
    assert entry.refusal
    if entry.pod.template.lifecycle.gang:
        return GANGS
    if now < entry.refused_since + RECENT_FOR:
        return RECENT
    return SHIELDED if any(each.shield for each in entry.refusal.obstacles) else HOPELESS
