"""The one way to ask "what if": the cluster as it will be once some plans have played out.

A draft never changes the view under it, and is good only until that view next changes. Each of its own
changes can be rolled back to a checkpoint.
"""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from priority_operator.model.arrays import Ints, Mask, totals
from priority_operator.model.disruptions import PdbCount
from priority_operator.model.placement import PodTerm
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.plan import SOON, Assignment, Plan, Victim
from priority_operator.policy.cluster import Cluster

_PLENTY = 2**40  # more of a resource than any pod requests, yet far from overflowing when summed
# Seconds past its grace period after which a terminating pod is no longer expected to go. A healthy kubelet
# needs a few; a finalizer or a dead node can take for ever.
STUCK_AFTER = 30.0
_TICK = 0.001  # seconds; more than a float of today's time is rounded by
_PLACE = "/place"  # after a moved pod's UID, names the hold for its replacement


def stuck(pod: Pod, now: float) -> bool:
    return 0 < pod.deadline < now - STUCK_AFTER


class Hold(NamedTuple):
    """Room promised to a Pending pod."""

    pod: Pod
    slot: int
    ours: bool  # by a plan of this draft, and not only by a nomination in the cluster


class Unseen(NamedTuple):
    """What the running operator has learnt that the view does not show."""

    evicted: Container[str] = ()  # UIDs of victims whose eviction is confirmed
    # Until when evictions are taken to be refused, by UID or "namespace/", and moves to fail, by workload.
    denied: Mapping[str, float] = {}
    pdb_blocked_since: Callable[[Pod], float] = lambda pod: 0
    moving_since: Callable[[Pod], float] = lambda pod: 0  # when the first plan with moves began for it
    replacements: Mapping[str, Pod] = {}  # of the moves in flight, by the old pod's UID
    moved: Collection[str] = ()  # UIDs of the pods that recent moves have started


class Draft:
    def __init__(
        self,
        cluster: Cluster,
        now: float,
        plans: Iterable[Plan] = (),
        *,
        observing: bool = False,
        unseen: Unseen = Unseen(),  # noqa: B008
        terminating_stay: bool = False,
    ) -> None:
        self.cluster, self.now, self.observing, self.unseen = cluster, now, observing, unseen
        self._terminating_stay = terminating_stay
        # Whatever the draft stores refers back to it through this. `model/weak.py` says why.
        self.weak: Draft = weakref.proxy(self)
        # Called often while a decision is made. To share its time, the operator raises or blocks in it.
        self.check_time: Callable[[], None] = lambda: None
        self._forked = False
        self._undo: list[Callable[[], object]] | None = None  # nothing is logged before a checkpoint
        self._versions = itertools.count()
        self._start_from_view()
        for plan in plans:
            self.add(plan)

    def _start_from_view(self) -> None:
        self.nodes, self.running = self.cluster.node_table, self.cluster.running
        self.templates = self.running.templates
        self.version = next(self._versions)  # equal versions are equal states
        self.plans: list[Plan] = []
        self.unfinished: list[Assignment] = []  # of the plan that is being made
        self.holds: dict[Template, dict[str, Hold]] = {}
        self.repelling_holds: defaultdict[tuple[PodTerm, str], dict[str, Hold]] = defaultdict(dict)
        self.pdbs = PdbCount(self.cluster.pdbs)
        self.max_wait = SOON  # seconds; pods that leave within this time count as gone
        self.staying: Mask = self.running.used.copy()
        self.leaving: dict[int, float] = {}  # rows whose room counts as free, and when each is due
        self.leaving_later: dict[int, float] = {}  # rows that leave too, but not within `max_wait`
        self.victims: dict[int, Victim] = {}  # by row: planned, and not yet terminating
        self.terminating = [self.running.rows[uid] for uid in self.running.terminating]
        self._hold_of: dict[str, Hold] = {}
        self._free: dict[str, Ints] = {}
        self._held: dict[str, defaultdict[int, Ints]] = {}
        self._memo: dict[Hashable, Any] = {}

        undo, self._undo = self._undo, None
        for row in () if self._terminating_stay else self.terminating:
            if not stuck(pod := self.running.pod(row), self.now):
                self._set_due(row, pod.deadline)
        for pod in self.cluster.nominated.values():
            self.hold(pod, pod.nominated, ours=False)
        for uid, holder in self.cluster.place_holders.items():
            if not self._has_its_place(uid):
                self.hold(replace(holder, uid=uid + _PLACE), holder.nominated, ours=False)
        self._undo = undo

    # Checkpoints

    def checkpoint(self) -> tuple[int, int]:
        self._undo = self._undo or []
        return len(self._undo), self.version

    def rollback(self, checkpoint: tuple[int, int]) -> None:
        undo, self._undo = self._undo or [], None
        while len(undo) > checkpoint[0]:
            undo.pop()()
        self._undo, self.version = undo, checkpoint[1]

    @contextmanager
    def trial(self) -> Iterator[None]:
        checkpoint = self.checkpoint()
        try:
            yield
        finally:
            self.rollback(checkpoint)

    def _changed(self, undo: Callable[..., object], *arguments: object) -> None:
        self.version = next(self._versions)
        if self._undo is not None:
            self._undo.append(partial(undo, *arguments))

    # Changes

    def detach(self) -> None:
        """Makes `cluster` a copy of the view, for `put` to change."""
        if not self._forked:
            self.cluster, self._forked = self.cluster.fork(), True
            self._start_from_view()

    def put(self, kind: str, key: str, value: Any) -> None:
        """Supposes another object, or none. It starts afresh, so plans must have been rolled back."""
        self.detach()
        store = self.cluster.stores[kind]
        self._changed(Draft.put, self.weak, kind, key, store.get(key))
        store.replace(key, value)
        self._start_from_view()

    def add(self, plan: Plan) -> None:
        self.plans.append(plan)
        self._changed(self.plans.pop)
        for assignment in plan.assignments:
            self._apply(assignment)

    def assign(self, assignment: Assignment) -> None:
        """Adds a part of a plan that is not whole yet."""
        self.unfinished.append(assignment)
        self._changed(self.unfinished.pop)
        self._apply(assignment)

    def _apply(self, assignment: Assignment) -> None:
        # The pod may have new labels by now, and once it is bound its room would count twice.
        if (pod := self.cluster.current(assignment.pod)) and pod.queued:
            self.hold(pod, assignment.node)
        for victim in assignment.victims:
            self.evict(victim, assignment.pod.priority)

    def evict(self, victim: Victim, priority: int) -> None:
        """If it is moved, its new place is held at this priority, which is the preemptor's."""
        row = self.running.rows.get(victim.pod.uid)
        if row is not None and row not in self.victims and not (pod := self.running.pod(row)).deadline:
            self.victims[row] = victim
            self._changed(self.victims.pop, row)
            self._spend(pod, victim, 1)
            self._set_due(row, self.now + victim.gone_after)
            if victim.move and not self._has_its_place(pod.uid):
                self.hold(self.stand_in(pod, priority), victim.move.node)

    def spare(self, row: int) -> None:
        """Takes back a planned eviction."""
        victim = self.victims.pop(row)
        self._changed(self.victims.__setitem__, row, victim)
        self._spend(self.running.pod(row), victim, -1)
        self._set_due(row, None)

    def _spend(self, pod: Pod, victim: Victim, count: int) -> None:
        replacement = self.unseen.replacements.get(pod.uid)
        # The disruption that a Ready replacement adds to a PDB is for the old pod, and takes no other's.
        pdbs = victim.shared_by_pdbs or (victim.pdb,)
        if victim.pdb and (not victim.starts_first or (replacement and replacement.ready)):
            self.pdbs.take(pod, pdbs, count)
            self._changed(self.pdbs.take, pod, pdbs, -count)

    def seconds_until(self, moment: float) -> float:
        """A `wait` that is sure to reach this moment."""
        return moment - self.now + _TICK

    def wait(self, seconds: float) -> bool:
        """Counts as free the room of all that leave within this time. Returns whether that adds any."""
        if seconds <= self.max_wait:
            return False
        self._changed(setattr, self.weak, "max_wait", self.max_wait)
        self.max_wait = seconds
        due = [(row, at) for row, at in self.leaving_later.items() if at <= self.now + seconds]
        for row, at in due:
            self._set_due(row, at)
        return bool(due)

    def count_as_gone(self, row: int) -> None:
        self._set_due(row, self.now)

    def count_none_as_gone(self) -> None:
        for row in list(self.leaving):
            self._set_due(row, None)

    def _set_due(self, row: int, due: float | None, soon: bool | None = None) -> None:
        """Notes when a pod will be gone, or with None that it stays. `soon` is given only to undo."""
        was_soon = row in self.leaving
        self._changed(
            Draft._set_due,
            self.weak,
            row,
            (self.leaving if was_soon else self.leaving_later).pop(row, None),
            was_soon,
        )
        if soon is None:
            soon = due is not None and due <= self.now + self.max_wait
        if due is not None:
            (self.leaving if soon else self.leaving_later)[row] = due
        if soon != was_soon:
            self.staying[row] = not soon
            for resource, free in self._free.items():
                amount = self.running.pod(row).template.requests.get(resource, 0)
                free[self.running.node[row]] += amount if soon else -amount

    def hold(self, pod: Pod, node: str, ours: bool = True) -> None:
        known = node in self.cluster.nodes
        self._set_hold(pod.uid, Hold(pod, self.nodes.slots[node], ours) if known else None)

    def release(self, pod: Pod) -> None:
        if pod.uid in self._hold_of:
            self._set_hold(pod.uid, None)

    def stand_in(self, moved: Pod, priority: int) -> Pod:
        """A running pod's replacement, for holding its place."""
        key = ("stand-in", moved.template, priority)
        template = self.memo(key, lambda: replace(moved.template, priority=priority))
        return replace(moved, uid=moved.uid + _PLACE, template=template, node="")

    def release_place(self, moved: Pod) -> None:
        self.release(replace(moved, uid=moved.uid + _PLACE))

    def _has_its_place(self, uid: str) -> bool:
        """Whether the view shows a moved pod's replacement on a node, so that a hold would count it twice."""
        return uid in self.unseen.replacements and self.unseen.replacements[uid].placed

    def nodes_with_places(self) -> Mask:
        found = np.zeros(len(self.nodes), bool)
        found[[hold.slot for uid, hold in self._hold_of.items() if uid.endswith(_PLACE)]] = True
        return found

    def holds_room(self, pod: Pod) -> bool:
        return pod.uid in self._hold_of

    def is_planned(self, pod: Pod) -> bool:
        return pod.uid in self._hold_of and self._hold_of[pod.uid].ours

    def _set_hold(self, uid: str, new: Hold | None) -> None:
        old = self._hold_of.pop(uid, None)
        self._changed(Draft._set_hold, self.weak, uid, old)
        if old:
            template = old.pod.template
            del self.holds[template][uid]
            if not self.holds[template]:
                del self.holds[template]
            for term in template.placement.anti_affinity:
                self.repelling_holds[term, template.namespace].pop(uid, None)
            self._count(old, -1)
        if new:
            template = new.pod.template
            self._hold_of[uid] = self.holds.setdefault(template, {})[uid] = new
            for term in template.placement.anti_affinity:
                self.repelling_holds[term, template.namespace][uid] = new
            self._count(new, 1)

    def _count(self, hold: Hold, sign: int) -> None:
        template = hold.pod.template
        for resource, held in self._held.items():
            held[template.priority][hold.slot] += sign * template.requests.get(resource, 0)

    # Questions

    def still_running(self, victims: Iterable[Victim]) -> list[int]:
        """The rows of those planned victims whose eviction is yet to come."""
        rows = (
            self.running.rows.get(each.pod.uid) for each in victims if each.pod.uid not in self.unseen.evicted
        )
        return [row for row in rows if row is not None and row in self.victims]

    def offers(self, resource: str) -> bool:
        return resource in self.nodes.average or resource in self.cluster.devices.served

    def free(self, resource: str, priority: float) -> Ints:
        """What a pod of this priority may use: the scheduler ignores the nominations of lower ones."""
        if resource not in self._free:
            rows = np.fromiter(self.leaving, np.int64)
            freed = self.per_node(rows, self.templates.requests(resource)[self.running.template[rows]])
            self._free[resource] = freed + self.nodes.free.get(resource, 0)
            if resource in self.cluster.devices.served:  # there, the rule for devices decides
                by_plugin = self.nodes.flagged(resource, lambda node: resource in node.allocatable)
                self._free[resource][~by_plugin] += _PLENTY
            self._held[resource] = defaultdict(self.nodes.zeros)
            for template, holds in self.holds.items():
                amounts, amount = self._held[resource][template.priority], template.requests.get(resource, 0)
                for hold in holds.values():
                    amounts[hold.slot] += amount
        free = self._free[resource]
        for holder, held in self._held[resource].items():
            if holder >= priority:
                free = free - held
        return free

    def holds_against(self, template: Template, test: Callable[[Template], Any]) -> Iterator[Hold]:
        """The holds that bind this pod and whose holder passes the test. Its own gang's always bind."""
        for holder, holds in self.holds.items():
            if (
                holder.priority >= template.priority or template.lifecycle.same_gang(holder.lifecycle)
            ) and test(holder):
                yield from holds.values()

    def rows_of(self, templates: NDArray[Any]) -> Ints:
        """The staying pods whose template is marked."""
        return np.flatnonzero(self.staying & templates.astype(bool)[self.running.template])

    def per_node(self, rows: Ints, amounts: NDArray[Any] | None = None) -> Ints:
        return totals(self.running.node[rows], amounts, len(self.nodes))

    def memo[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Remembers something that plans do not change, or whose key has the `version`.

        A value that needs the draft later must be given `draft.weak`.
        """
        self.check_time()
        if key not in self._memo:
            self._memo[key] = compute()
        value: T = self._memo[key]
        return value
