"""Which devices the selectors of each request select. The answers come from outside, from an `Evaluator`.

Every device of the cluster has a number, so a set of devices is an integer with one bit for each. Nothing
here is kept for its own sake: a `Selection` goes with the last claim that has its selectors, and a `Span`
with the last view that has its slice.
"""

import itertools
from collections import defaultdict
from typing import Protocol
from weakref import WeakValueDictionary, finalize

import msgspec

from priority_operator.model.devices.attributes import Properties

_serials = itertools.count(1)


class Span(msgspec.Struct, frozen=True, eq=False, weakref=True):
    """The devices of one slice, numbered from `first`."""

    serial: int  # newer spans have higher ones; unlike device numbers, none is used twice
    first: int
    devices: tuple[Properties, ...]


class Selected(msgspec.Struct, frozen=True):
    up_to: int = 0  # the serial of the newest span for which the next two hold
    devices: int = 0
    failed: int = 0  # the devices on which a selector ends in an error
    error: str = ""
    unusable: bool = False  # for all devices: a selector does not compile, or costs too much


class Selection:
    """The selectors of a class and of a request together, with what they are known to select."""

    __slots__ = ("__weakref__", "cpu_seconds", "expressions", "selected")

    def __init__(self, expressions: tuple[str, ...]) -> None:
        self.expressions = expressions
        self.selected = Selected()  # always replaced whole, since a gang is planned in another thread
        self.cpu_seconds = 0.0  # spent on it since it last covered every device

    def covers(self, serial: int) -> bool:
        return self.selected.up_to >= serial or self.selected.unusable


class Evaluator(Protocol):
    def request(self, selections: Selections, selection: Selection, namespace: str) -> None:
        """Brings a selection up to date, at once or later, at the cost of this namespace."""


class Selections:
    """A view and its forks share one."""

    def __init__(self) -> None:
        self.evaluator: Evaluator | None = None  # whoever plans for pods with claims must set one
        self.newest = 0  # the highest serial so far: a selection that covers it is up to date
        self._selections = WeakValueDictionary[tuple[str, ...], Selection]()
        self._spans = WeakValueDictionary[int, Span]()
        self._unused: defaultdict[int, list[int]] = defaultdict(list)  # first numbers, by the span's size
        self._next_number = 0

    def of(self, expressions: tuple[str, ...]) -> Selection:
        return self._selections.setdefault(expressions, Selection(expressions))

    def number(self, devices: tuple[Properties, ...]) -> Span:
        if unused := self._unused[len(devices)]:
            first = unused.pop()
        else:
            first, self._next_number = self._next_number, self._next_number + len(devices)
        span = Span(next(_serials), first, devices)
        self._spans[span.serial], self.newest = span, span.serial
        finalize(span, unused.append, first).atexit = False
        return span

    def spans(self) -> list[Span]:
        """The oldest first."""
        return list(self._spans.values())

    def request(self, selection: Selection, namespace: str) -> None:
        assert self.evaluator, "this view has no evaluator for device selectors"
        self.evaluator.request(self, selection, namespace)
