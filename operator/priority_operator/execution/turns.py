"""The order in which pods that are due get their decision: by priority, and then namespaces take turns."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from priority_operator.policy.keyed_heap import KeyedHeap

# Seconds of planning after which a namespace lets the others of its priority go first. It is long enough
# for dozens of ordinary decisions, which therefore keep the scheduler's order across namespaces.
TURN = 0.025

Place = tuple[Any, ...]  # lower goes first


class Line(NamedTuple):
    """Pods that can all go ahead, or must all wait, for the same cause."""

    priority: int
    namespace: str
    slow: bool


class _Head(NamedTuple):
    """The first pod of a line. Heads sort in the order in which they are served."""

    negated_priority: int
    had_its_turn: bool
    place: Place
    uid: str


class Turns:
    def __init__(self) -> None:
        self._lines: dict[Line, KeyedHeap[str, Place]] = {}
        self._heads: dict[Line, _Head] = {}
        self._line_of: dict[str, Line] = {}  # by UID
        self._spent: dict[str, float] = {}  # seconds by namespace, since all last had their turn

    def __len__(self) -> int:
        return len(self._line_of)

    def __contains__(self, uid: str) -> bool:
        return uid in self._line_of

    def put(self, uid: str, line: Line, place: Place) -> None:
        if self._line_of.get(uid, line) != line:
            self.remove(uid)
        self._line_of[uid] = line
        self._lines.setdefault(line, KeyedHeap()).put(uid, place)
        self._update_head(line)

    def remove(self, uid: str) -> None:
        if line := self._line_of.pop(uid, None):
            self._lines[line].discard(uid)
            self._update_head(line)
        if not self._line_of:
            self._spent.clear()

    def candidates(self) -> Iterator[str]:
        """The first pod of each line, best first."""
        if self._heads:
            yield min(self._heads.values()).uid  # nearly always taken, which saves the sorting
            yield from (each.uid for each in sorted(self._heads.values())[1:])

    def take(self, uid: str) -> None:
        """If its namespace has had its turn, so have all that could go ahead, and all start afresh."""
        if self._heads[self._line_of[uid]].had_its_turn:
            self._spent.clear()
            self._heads = {line: head._replace(had_its_turn=False) for line, head in self._heads.items()}
        self.remove(uid)

    def charge(self, namespace: str, seconds: float) -> None:
        before = self._spent.get(namespace, 0)
        self._spent[namespace] = before + seconds
        if before < TURN <= before + seconds:
            for line in [each for each in self._lines if each.namespace == namespace]:
                self._update_head(line)

    def _update_head(self, line: Line) -> None:
        if pods := self._lines[line]:
            had_its_turn = self._spent.get(line.namespace, 0) >= TURN
            self._heads[line] = _Head(-line.priority, had_its_turn, *pods.first())
        else:
            del self._lines[line], self._heads[line]
