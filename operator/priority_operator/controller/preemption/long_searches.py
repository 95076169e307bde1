"""Decisions that take long, as for a large gang. Each is made in a thread, on a copy of the view.

Python runs one thread at a time, so a search that ran freely would slow every other decision and review.
Instead it runs only while it holds a time slice, for which it queues like they do.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from priority_operator.controller.time_slices import LONG_SLICE, TimeSlices
from priority_operator.execution.planning import Answer, Interrupted
from priority_operator.execution.queue import Entry
from priority_operator.planner.plan import Plan

_AT_ONCE = 4  # searches, of as many namespaces; each has its own copy of the view in memory

Work = Callable[[Callable[[], None]], Answer]  # takes a `check_time`


class _Rank(NamedTuple):
    priority: int
    # A search that has failed before will most likely fail again, so nobody waits for it.
    promising: bool

    @staticmethod
    def of(entry: Entry) -> _Rank:
        return _Rank(entry.pod.priority, not entry.searched_in_vain)


class Search:
    def __init__(self, entry: Entry, changes: int) -> None:
        self.pod, self.rank, self.wanted_nodes = entry.pod, _Rank.of(entry), entry.wanted_nodes
        self.started, self.changes = time.time(), changes  # as of the copy
        self.cpu_seconds = self.clock_seconds = 0.0
        self.cancelled = False
        self._may_run = threading.Event()

    def work(self, work: Work) -> Answer | None:
        started = time.thread_time()
        try:
            self._check_time()
            return work(self._check_time)
        except Interrupted:
            return None
        finally:
            self.cpu_seconds = time.thread_time() - started

    def _check_time(self) -> None:
        if not self._may_run.is_set():
            self._may_run.wait()
        if self.cancelled:
            raise Interrupted

    @contextmanager
    def running(self) -> Iterator[None]:
        started = time.monotonic()
        self._may_run.set()
        try:
            yield
        finally:
            if not self.cancelled:
                self._may_run.clear()
            self.clock_seconds += time.monotonic() - started

    def cancel(self) -> None:
        self.cancelled = True
        self._may_run.set()


class LongSearches:
    """One for each namespace at most. `on_end` gets the answer of each that was not cancelled."""

    def __init__(
        self, slices: TimeSlices, tasks: asyncio.TaskGroup, on_end: Callable[[Search, Answer], None]
    ) -> None:
        self._slices, self._tasks, self._on_end = slices, tasks, on_end
        self._running: dict[str, Search] = {}  # by namespace
        self._threads = ThreadPoolExecutor(_AT_ONCE, thread_name_prefix="search")

    def may_go(self, entry: Entry) -> bool:
        """Whether a pod may have its decision now. Other namespaces wait only for a higher priority."""
        if not self._running:
            return True
        pod, own = entry.pod, self._running.get(entry.pod.namespace)
        if self._outranked(pod.priority) or (own and own.rank == _Rank(pod.priority, promising=True)):
            return False
        return not entry.slow or self.can_start(entry)

    def has_first_claim(self, plan: Plan) -> bool:
        """Whether a search, whose last plan was spoilt by an equal pod, is likely to want this room.

        That plan must wait for the search, or a stream of quick pods could keep a gang out for ever.
        """
        return any(
            each.node in search.wanted_nodes
            for search in self._running.values()
            if search.rank.priority >= plan.priority
            for each in plan.assignments
        )

    def can_start(self, entry: Entry) -> bool:
        in_the_way = self._in_the_way(entry)
        return in_the_way is None or in_the_way.rank < _Rank.of(entry)

    def start(self, entry: Entry, changes: int, work: Work) -> None:
        """A search that it displaces starts again later, since its pod is still due."""
        if in_the_way := self._in_the_way(entry):
            self._remove(in_the_way)
        search = self._running[entry.pod.namespace] = Search(entry, changes)
        self._tasks.create_task(self._run(search, work))

    def _in_the_way(self, entry: Entry) -> Search | None:
        if own := self._running.get(entry.pod.namespace):
            return own
        full = len(self._running) >= _AT_ONCE
        return min(self._running.values(), key=lambda each: each.rank) if full else None

    def _outranked(self, priority: int) -> bool:
        return any(each.rank.promising and each.rank.priority > priority for each in self._running.values())

    async def _run(self, search: Search, work: Work) -> None:
        result = asyncio.get_running_loop().run_in_executor(self._threads, search.work, work)
        try:
            while not result.done():
                if self._outranked(search.rank.priority):
                    await asyncio.wait([result], timeout=LONG_SLICE)
                    continue
                async with self._slices.take():
                    with search.running():
                        await asyncio.wait([result], timeout=LONG_SLICE)
            answer = None if search.cancelled else result.result()
        finally:
            self._remove(search)
        if answer:
            self._on_end(search, answer)

    def _remove(self, search: Search) -> None:
        search.cancel()
        if self._running.get(search.pod.namespace) is search:
            del self._running[search.pod.namespace]
