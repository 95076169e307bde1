"""When refused pods are looked at again: after the cluster has changed, and within a small share of the CPU.

So thousands of them cost no more than a few. Namespaces get equal parts of each share.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from priority_operator.policy.keyed_heap import KeyedHeap


class Pace(NamedTuple):
    """A kind of refused pod. Kinds do not wait for each other."""

    name: str
    cpu_share: float  # of one core


RECENT = Pace("recent", 0.1)  # what a new refusal rests on is often still in motion: a plan, a rollout
GANGS = Pace("gangs", 0.05)  # one look at a gang costs as much as many at lone pods
# Together 1%, which is what waiting pods may cost an idle operator.
SHIELDED = Pace("shielded", 0.005)  # would get room but for a PDB, a budget or the like
HOPELESS = Pace("hopeless", 0.005)

CPU_SAVED_AT_MOST = 0.25  # seconds of unused share that can be spent at once, so a few pods never wait
# A throttled process may have less CPU in all than those shares, so each kind also keeps to one of the clock.
_CLOCK_SHARE = 0.1
_CLOCK_SAVED_AT_MOST = 0.1  # seconds
_SHORTEST_PAUSE = 0.05  # seconds between two looks at one pod; changes come in bunches


class Cost(NamedTuple):
    """Seconds that a decision took."""

    cpu: float
    clock: float


class _Look(NamedTuple):
    changes: int  # how many the cluster had had by then
    at: float


_Key = tuple[Pace, str]  # with a namespace


@dataclass(slots=True)
class _Rotation:
    """One namespace's pods of one kind, with the last look at each. The next to look at is first."""

    looks: OrderedDict[str, _Look] = field(default_factory=OrderedDict)
    taken: str = ""  # the UID that awaits its look; the next is due only once this one's cost is known
    cpu_paid_until: float = -inf
    clock_paid_until: float = -inf


class Rechecks:
    def __init__(self) -> None:
        self.changes = 0
        self._rotations: dict[_Key, _Rotation] = {}
        self._key_of: dict[str, _Key] = {}  # by UID
        self._namespaces = Counter[Pace]()
        self._behind = KeyedHeap[_Key, float]()  # rotations with a change to see, by when they are due
        self._up_to_date: set[_Key] = set()

    def add(self, uid: str, namespace: str, pace: Pace, now: float) -> None:
        """For a pod that has just been refused."""
        self._insert(uid, (pace, namespace), _Look(self.changes, now), at_the_front=False)

    def remove(self, uid: str) -> None:
        if key := self._key_of.pop(uid, None):
            del self._rotations[key].looks[uid]
            self._schedule(key, done_with=uid)

    def cluster_changed(self) -> bool:
        """Returns whether something may be due sooner now."""
        self.changes += 1
        if not self._up_to_date:
            return False
        for key in list(self._up_to_date):
            self._schedule(key)
        return True

    def due_at(self) -> float:
        return self._behind.first()[0] if self._behind else inf

    def take_due(self, now: float, pace_of: Callable[[str], Pace]) -> Iterator[str]:
        """Each pod must then be added again, or removed."""
        while self.due_at() <= now:
            pace, namespace = key = self._behind.first()[1]
            rotation = self._rotations[key]
            uid, look = next(iter(rotation.looks.items()))
            if (new_pace := pace_of(uid)) != pace:
                # It moves without a look, or thousands would keep the larger share for minutes.
                self._insert(uid, (new_pace, namespace), look, at_the_front=True)
            else:
                rotation.taken = uid
                self._schedule(key)
                yield uid

    def charge(self, uid: str, cost: Cost, now: float) -> None:
        """Only a look that `take_due` asked for is charged."""
        key = self._key_of.get(uid)
        if key and (rotation := self._rotations[key]).taken == uid:
            share, sharers = key[0].cpu_share, self._namespaces[key[0]]
            cpu_from = max(rotation.cpu_paid_until, now - CPU_SAVED_AT_MOST / share)
            clock_from = max(rotation.clock_paid_until, now - _CLOCK_SAVED_AT_MOST / _CLOCK_SHARE)
            rotation.cpu_paid_until = cpu_from + cost.cpu * sharers / share
            rotation.clock_paid_until = clock_from + cost.clock * sharers / _CLOCK_SHARE

    def _insert(self, uid: str, key: _Key, look: _Look, at_the_front: bool) -> None:
        if self._key_of.get(uid) != key:
            self.remove(uid)
        if key not in self._rotations:
            self._rotations[key] = _Rotation()
            self._namespaces[key[0]] += 1
        self._key_of[uid], looks = key, self._rotations[key].looks
        looks[uid] = look
        looks.move_to_end(uid, last=not at_the_front)
        self._schedule(key, done_with=uid)

    def _schedule(self, key: _Key, done_with: str = "") -> None:
        rotation = self._rotations[key]
        if rotation.taken == done_with:
            rotation.taken = ""
        self._up_to_date.discard(key)
        look = next(iter(rotation.looks.values()), None)
        if look and not rotation.taken and look.changes < self.changes:
            paid_until = max(rotation.cpu_paid_until, rotation.clock_paid_until)
            self._behind.put(key, max(paid_until, look.at + _SHORTEST_PAUSE))
            return
        self._behind.discard(key)
        if not look:
            del self._rotations[key]
            self._namespaces[key[0]] -= 1
        elif not rotation.taken:
            self._up_to_date.add(key)
