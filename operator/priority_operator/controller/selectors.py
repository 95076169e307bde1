"""Evaluates device selectors in the background, so that nothing on the event loop waits for one.

Namespaces take turns at the selector process. The selectors of claims and templates are evaluated as these
arrive, on every replica, so the planner and the claim webhook seldom meet one that has no answer yet.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary, ref

from priority_operator.controller.waking import observing, within, woken
from priority_operator.model.devices.claims import Claim, ClaimTemplate
from priority_operator.model.devices.selection import Selection, Selections
from priority_operator.model.view import View
from priority_operator.selector_process.child import Child

log = logging.getLogger(__name__)

# A namespace may use this much CPU without a pause, and after that only its share of one core.
_BURST_SECONDS = 2.0
_CPU_SHARE = 0.2
# While a namespace has more requests waiting, its pods are looked at again only this often.
_NOTIFY_SECONDS = 1.0
_RETRY_SECONDS = 0.5  # after the process has failed
_IDLE_SECONDS = 60.0  # the process is stopped after this long without work, if no claim is left
_GATHER_SECONDS = 0.1  # between two walks over all claims; slices change many at a time


@dataclass
class _Queue:
    """One namespace's selections, the oldest first. One whose claim is gone drops out by itself."""

    requested: WeakKeyDictionary[Selection, None] = field(default_factory=WeakKeyDictionary)
    foreseen: WeakKeyDictionary[Selection, None] = field(default_factory=WeakKeyDictionary)
    paid_until: float = 0  # when its share of the CPU will have covered what it has used
    notified_at: float = 0

    def first(self) -> Selection | None:
        return next(iter(self.requested), None) or next(iter(self.foreseen), None)


class BackgroundEvaluator:
    def __init__(self, view: View) -> None:
        self._view, self._selections = view, view.devices.selections
        self._selections.evaluator = self
        self._observers: list[Callable[[str], None]] = []
        self.child = Child()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._queues: dict[str, _Queue] = {}
        self._has_work, self._devices_changed = asyncio.Event(), asyncio.Event()
        self._foreseeing = False

    def request(self, selections: Selections, selection: Selection, namespace: str) -> None:
        """Any thread may call this."""
        if self._loop:
            self._loop.call_soon_threadsafe(self._note_request, ref(selection), namespace)

    @contextmanager
    def notifying(self, observer: Callable[[str], None]) -> Iterator[None]:
        """The observer gets the name of each namespace whose requested answers have come."""
        self._observers.append(observer)
        try:
            yield
        finally:
            self._observers.remove(observer)

    async def answers_for(self, namespace: str, timeout: float) -> None:
        answered = asyncio.Event()
        with self.notifying(lambda name: answered.set() if name == namespace else None):
            await within(timeout, answered.wait())

    async def run(self) -> None:
        self._loop, view = asyncio.get_running_loop(), self._view
        try:
            with (
                observing(self._claim_changed, view.device_claims, view.claim_templates),
                observing(lambda old, new: self._devices_changed.set(), view.slices, view.device_classes),
            ):
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._foresee_after_changes())
                    await self._take_turns()
        finally:
            self.child.stop()

    def _note_request(self, selection: ref[Selection], namespace: str) -> None:
        if alive := selection():
            self._queue_of(namespace).requested[alive] = None

    def _queue_of(self, namespace: str) -> _Queue:
        self._has_work.set()
        return self._queues.get(namespace) or self._queues.setdefault(namespace, _Queue())

    def _claim_changed(self, old: object, new: Claim | ClaimTemplate | None) -> None:
        if self._foreseeing != bool(self._view.device_claims):
            self._devices_changed.set()
        if new:
            self._foresee(new)

    async def _foresee_after_changes(self) -> None:
        view = self._view
        while True:
            self._devices_changed.clear()
            self._foreseeing = bool(view.device_claims)
            for store in (view.device_claims, view.claim_templates) if self._foreseeing else ():
                for key in [key for key, each in store.items() if _may_be_planned_for(each)]:
                    if each := store.get(key):
                        self._foresee(each)
                        await asyncio.sleep(0)
            await asyncio.sleep(_GATHER_SECONDS)
            await self._devices_changed.wait()

    def _foresee(self, source: Claim | ClaimTemplate) -> None:
        if self._view.device_claims and _may_be_planned_for(source):
            for each in self._view.devices.resolver.resolve(source.spec).alternatives:
                if not each.selection.covers(self._selections.newest):
                    self._queue_of(source.key.partition("/")[0]).foreseen[each.selection] = None

    async def _take_turns(self) -> None:
        while True:
            self._has_work.clear()
            now = time.monotonic()
            self._queues = {
                name: each for name, each in self._queues.items() if each.first() or each.paid_until > now
            }
            busy = [(each.paid_until, name) for name, each in self._queues.items() if each.first()]
            if not busy:
                if not await within(_IDLE_SECONDS, self._has_work.wait()) and not self._view.device_claims:
                    self.child.stop()
                continue
            paid_until, namespace = min(busy)
            if (pause := paid_until - _BURST_SECONDS / _CPU_SHARE - now) > 0:
                await woken(self._has_work, pause)
            else:
                await self._take_turn(namespace, self._queues[namespace])

    async def _take_turn(self, namespace: str, queue: _Queue) -> None:
        selections, selection = self._selections, queue.first()
        if selection and not selection.covers(newest := selections.newest):
            try:
                used = await asyncio.to_thread(self.child.take_turn, selection, selections.spans(), newest)
            except OSError as error:
                log.warning("The process for device selectors failed", extra={"cause": str(error)})
                await asyncio.sleep(used := _RETRY_SECONDS)
            queue.paid_until = max(queue.paid_until, time.monotonic()) + used / _CPU_SHARE
        if selection and selection.covers(selections.newest):
            queue.foreseen.pop(selection, None)
            if selection in queue.requested:
                del queue.requested[selection]
                self._notify(namespace, queue)
        await asyncio.sleep(0)

    def _notify(self, namespace: str, queue: _Queue) -> None:
        now = time.monotonic()
        if not queue.requested or now > queue.notified_at + _NOTIFY_SECONDS:
            queue.notified_at = now
            for observer in self._observers:
                observer(namespace)


def _may_be_planned_for(source: Claim | ClaimTemplate) -> bool:
    return not (isinstance(source, Claim) and source.allocated)
