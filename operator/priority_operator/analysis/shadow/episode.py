"""How the cluster would differ from the real one by now, had the observed classes been adopted.

In that *shadow cluster* the scheduler's victims still run, their replacements do not exist, and its
preemptors are wherever the shadow plans put them. Each difference is a *seat*: one replica of a workload,
which a real pod fills in the real cluster, and another pod or none in the shadow. All else is the same in
both. The two drift apart, so an episode ends after a while, and the next starts from the real cluster.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from msgspec.structs import replace

from priority_operator.model.devices.claims import Claim
from priority_operator.model.groups import SIZE_LIMIT
from priority_operator.model.jobs import Job
from priority_operator.model.pods import BY_SCHEDULER, Pod
from priority_operator.model.wire import derived_name
from priority_operator.planner.eligibility import is_ours
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.record import Preemption
from priority_operator.policy.terms import terms_of

# Seconds.
ENDS_AFTER = 300.0  # without a preemption, real or in the shadow; about as long as one burst lasts
LONGEST = 1800.0
_QUIET = 2.5  # before a round, so that it sees a whole burst, and the scheduler's records of it
_DUE_AT_LAST = 10.0  # where it is never quiet
_LATE_DELETION = 10.0  # by which the scheduler's deletions may follow its marks
_LOOK_AGAIN = 15.0  # while pods wait in the shadow, since the real cluster may have made room for them

MOST_SEATS = 10_000
MOST_ARRIVALS = SIZE_LIMIT  # of one namespace, so that it leaves seats for the others
PLANNED = "shadow"  # with a pod's UID, gives the name of the record in which it gets room


class Seat(NamedTuple):
    """Its key is the UID of the real pod that had it first."""

    pod: Pod | None  # in the shadow
    claims: tuple[Claim, ...] = ()  # as they are allocated to that pod
    ready_at: float = 0  # of a pod that is starting
    refused: bool = False
    behind_since: float = 0  # from when it has waited although the scheduler found it room


@dataclass
class Differences:
    seats: dict[str, Seat] = field(default_factory=dict)
    real_pods: dict[str, tuple[str, str]] = field(default_factory=dict)  # by UID: its key, and its seat
    jobs: dict[str, Job] = field(default_factory=dict)  # with the failures that they have in the shadow
    preempted_for: dict[str, str] = field(default_factory=dict)  # the scheduler's records: whose they are
    enforced: list[Preemption] = field(default_factory=list)  # the shadow plans, as if carried out
    hopeless: Counter[str] = field(default_factory=Counter)  # by namespace, pods that wait in both clusters

    def copy(self) -> Differences:
        return Differences(**{name: each.copy() for name, each in vars(self).items()})


@dataclass
class Changes:
    """What one round did to the shadow cluster."""

    seats: dict[str, Seat] = field(default_factory=dict)
    dropped: set[str] = field(default_factory=set)  # seats that follow the real cluster from now on
    jobs: dict[str, Job] = field(default_factory=dict)
    enforced: list[Preemption] = field(default_factory=list)
    hopeless: Counter[str] = field(default_factory=Counter)
    records: list[Preemption] = field(default_factory=list)  # to be stored
    alarms: list[float] = field(default_factory=list)  # when time alone may let a pod go on


def is_adoptable(cluster: Cluster, pod: Pod) -> bool:
    """Whether a Pending pod is observed, and adopting its class would hand it to the operator."""
    template = pod.template
    return (
        not template.never_preempts
        and template.class_name in cluster.classes
        and not template.class_name.startswith("system-")
        and template.lifecycle.scheduler in cluster.scheduler_names
        and bool(terms_of(cluster, template).observed)
    )


def taken_by_scheduler(old: Pod, new: Pod) -> bool:
    return new.disruption == BY_SCHEDULER != old.disruption and old.runs and not new.finished


def has_shadow_plan(cluster: Cluster, pod: Pod) -> bool:
    return derived_name(pod.name, pod.uid, PLANNED) in cluster.ledger.records


class Episode:
    def __init__(self, cluster: Cluster, now: float) -> None:
        self._cluster, self._began, self._ends = cluster, now, now + ENDS_AFTER
        self.differences = Differences()
        self._seats, self._real_pods = self.differences.seats, self.differences.real_pods
        self._taken: dict[str, str] = {}  # the seats of the scheduler's victims, by the victim's UID
        self._last_taken = -inf
        self._vacant = defaultdict[str, deque[str]](deque)  # those seats, until a real replacement comes
        self._hit_units: set[str] = set()  # the Jobs and groups of those victims
        self._nodes: set[str] = set()  # where the shadow may have less room than the real cluster
        self._arrivals = Counter[str]()  # by namespace
        self._first_news, self._last_news, self._alarm = inf, inf, inf

    # When

    @property
    def due_at(self) -> float:
        """When the next round should be played."""
        if self._first_news < inf:
            return min(self._last_news + _QUIET, self._first_news + _DUE_AT_LAST)
        return self._alarm

    def is_over(self, now: float) -> bool:
        """Ask just after a round, or while there is no news, so that no pod goes without its plan."""
        return now >= min(self._ends, self._began + LONGEST) or self._is_full

    @property
    def has_news(self) -> bool:
        return self._first_news < inf

    @property
    def _is_full(self) -> bool:
        return max(len(self._seats), len(self._taken)) >= MOST_SEATS

    def _note_news(self, now: float) -> None:
        self._first_news, self._last_news = min(self._first_news, now), now

    # What happens in the real cluster

    def pod_changed(self, old: Pod | None, new: Pod | None, now: float) -> None:
        if old and not (new and new.uid == old.uid):
            self._leaves(old, now)
            self._real_pods.pop(old.uid, None)
            old = None
        if not new:
            return
        if not old:
            self._fill_vacancy(new)
        elif taken_by_scheduler(old, new) or self._falls_with_a_victim(old, new):
            self._spare(old, now)
        elif new.deadline or new.finished:
            self._leaves(new, now)
        if self.seat_of(new.uid):
            return
        if new.node:
            if old and old.queued and new.runs and new.node in self._nodes:  # perhaps in left-over room
                self._arrive(old, now)
        elif _was_just_refused(old, new) and is_adoptable(self._cluster, new):
            self._ends = max(self._ends, now + ENDS_AFTER)
            self._arrive(new, now)

    def scheduler_preempted(self, record: Preemption, now: float) -> None:
        uid = record.spec.preemptor.uid
        if self.seat_of(uid) or uid in self._taken:
            self.differences.preempted_for[record.name] = uid
            self._note_news(now)
            return
        # The shadow does not plan for this pod, so the scheduler would have done the same there.
        for victim in record.spec.victims:
            self._seats.pop(self._taken.get(victim.uid, ""), None)

    def seat_of(self, uid: str) -> str:
        """The seat that a real pod fills, if any."""
        _, seat = self._real_pods.get(uid, ("", ""))
        return seat if seat in self._seats else ""

    def _falls_with_a_victim(self, old: Pod, new: Pod) -> bool:
        """A controller deletes the rest of a group that stops, or of a Job that fails."""
        deleted = old.runs and bool(new.deadline) and not new.disruption
        return deleted and not self._hit_units.isdisjoint(old.template.lifecycle.units)

    def _spare(self, pod: Pod, now: float) -> None:
        if self._is_full:
            return
        cluster, lifecycle = self._cluster, pod.template.lifecycle
        if not (seat := self.seat_of(pod.uid)):
            seat = self._seat(pod, Seat(pod, tuple(cluster.devices.by_user.get(pod.uid, {}).values())))
        self._taken[pod.uid], self._last_taken = seat, now
        self._vacant[_vacancy(pod)].append(seat)
        self._hit_units.update(lifecycle.units)
        if job := cluster.jobs.get(lifecycle.job.replace("/Job/", "/", 1)):
            self.differences.jobs.setdefault(job.key, job)
        self._ends = max(self._ends, now + ENDS_AFTER)
        if self.has_news:
            self._note_news(now)

    def _fill_vacancy(self, pod: Pod) -> None:
        if seats := self._vacant.get(_vacancy(pod)):
            self._real_pods[pod.uid] = pod.key, seats.popleft()

    def _leaves(self, pod: Pod, now: float) -> None:
        """A pod that ends for reasons of its own would have ended in the shadow too."""
        if pod.uid in self._taken or not (seat := self.seat_of(pod.uid)):
            return
        # The scheduler deletes by name, so in a burst it may hit a victim's replacement of the same name.
        if seat != pod.uid and _vacancy(pod) == pod.key and now < self._last_taken + _LATE_DELETION:
            self._spare(pod, now)
        else:
            del self._seats[seat]

    def _arrive(self, pod: Pod, now: float) -> None:
        cluster = self._cluster
        assert pod.waiting
        if (
            self._is_full
            or self._arrivals[pod.namespace] >= MOST_ARRIVALS
            or pod.waiting.scheduler not in cluster.scheduler_names
            or is_ours(cluster, pod)
            or has_shadow_plan(cluster, pod)
        ):
            return
        self._arrivals[pod.namespace] += 1
        waiting = replace(pod.waiting, since=pod.waiting.since or now, nominated="")
        self._seat(pod, Seat(replace(pod, waiting=waiting)))
        self._note_news(now)

    def _seat(self, real: Pod, seat: Seat) -> str:
        self._real_pods[real.uid] = real.key, real.uid
        self._put(real.uid, seat)
        return real.uid

    def _put(self, key: str, seat: Seat) -> None:
        self._seats[key] = seat
        if seat.pod and seat.pod.node:
            self._nodes.add(seat.pod.node)

    # What happens in the shadow

    def begin_round(self) -> Differences:
        self._first_news = self._last_news = self._alarm = inf
        return self.differences.copy()

    def end_round(self, before: Differences, changes: Changes, now: float) -> None:
        """The real cluster has gone on meanwhile, so some seats may be gone."""
        running, differences = self._cluster.running, self.differences
        for key, seat in changes.seats.items():
            if key in self._seats:
                self._put(key, seat)
            elif key not in before.seats and (row := running.rows.get(key)) is not None:
                self._seat(running.pod(row), seat)
        for key in changes.dropped:
            if (dropped := self._seats.pop(key, None)) and dropped.pod and dropped.pod.waiting:
                self._arrivals[dropped.pod.namespace] -= 1
        differences.jobs |= changes.jobs
        differences.enforced += changes.enforced
        differences.hopeless += changes.hopeless

        alarms = [each for each in changes.alarms if each < self._began + LONGEST]
        self._ends = max(self._ends, *(each + _LOOK_AGAIN for each in alarms), -inf)
        if changes.enforced:
            self._ends = max(self._ends, now + ENDS_AFTER)
        if any(each.pod and each.pod.waiting for each in self._seats.values()):
            self._alarm = min((now + _LOOK_AGAIN, *alarms))


def _was_just_refused(old: Pod | None, new: Pod) -> bool:
    """The scheduler has found no free room for the first time, or has preempted again."""
    if not (new.queued and new.waiting and new.waiting.since):
        return False
    return not (old and old.waiting and old.waiting.since) or new.nominated not in ("", old.nominated)


def _vacancy(pod: Pod) -> str:
    """The same for a pod and its replacement."""
    return pod.key if pod.template.owner_kind in ("", "StatefulSet") else f"{pod.namespace}/{pod.owner}"
