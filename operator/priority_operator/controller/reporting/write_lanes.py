"""Sends writes to the API server so that one namespace's writes never hold up another's."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from priority_operator.client.api import ApiError
from priority_operator.client.error_log import ErrorLog

log = logging.getLogger(__name__)

_AT_ONCE = 2  # writes; more would compete with evictions for the API server
_HANGS_AFTER = 0.25  # seconds, after which an unanswered write no longer counts against _AT_ONCE
# Seconds between the tries of one write: they double from the first to the longest.
_FIRST_RETRY, _LONGEST_RETRY = 0.2, 10.0


@dataclass(eq=False, slots=True)
class Write:
    send: Callable[[], Awaitable[object]]
    on_give_up: Callable[[], None] = lambda: None
    filed_at: float = field(default_factory=time.monotonic)
    retry_in: float = 0  # seconds; 0 until it has failed
    retry_at: float = 0


@dataclass(eq=False)
class _Lane:
    """One namespace's writes. New ones go first, so that a write that keeps failing delays no other."""

    new: deque[Write] = field(default_factory=deque)
    failed: deque[Write] = field(default_factory=deque)
    workers: int = 0

    def __len__(self) -> int:
        return len(self.new) + len(self.failed)


class WriteLanes:
    """Namespaces take turns. Past `limit` writes, the one with the most waiting loses its oldest.

    A write is tried until `deadline` seconds after it was filed, while `may_pass` says of its error that a
    later try may succeed. `wait_for_turn` is awaited before each try, with the time of filing.
    """

    def __init__(
        self,
        noun: str,
        limit: int,
        deadline: float,
        may_pass: Callable[[ApiError], bool],
        wait_for_turn: Callable[[float], Awaitable[None]],
    ) -> None:
        self._limit, self._deadline = limit, deadline
        self._may_pass, self._wait_for_turn = may_pass, wait_for_turn
        self._lanes: dict[str, _Lane] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self._unfinished = 0
        self.untried = 0  # writes whose first try has not ended
        self._failures = ErrorLog(f"Cannot write {noun}")
        self._losses = ErrorLog(f"Gave up writing {noun}")

    def add(self, namespace: str, write: Write) -> None:
        lane = self._lanes.setdefault(namespace, _Lane())
        lane.new.append(write)
        self._unfinished += 1
        self.untried += 1
        if lane.workers < _AT_ONCE:
            lane.workers += 1
            self._workers.add(worker := asyncio.create_task(self._work(namespace, lane)))
            worker.add_done_callback(self._workers.discard)
        if self._unfinished > self._limit:
            longest = max(self._lanes.values(), key=len)
            self._give_up((longest.failed or longest.new).popleft(), f"over {self._limit:,} are waiting")

    async def drain(self) -> None:
        while self._workers:
            await asyncio.wait(self._workers)

    def cancel(self) -> None:
        for worker in self._workers:
            worker.cancel()

    async def _work(self, namespace: str, lane: _Lane) -> None:
        while lane:
            write, now = (lane.new or lane.failed).popleft(), time.monotonic()
            if now > write.filed_at + self._deadline:
                self._give_up(write, f"not written within {self._deadline:,.0f} seconds")
            elif now < write.retry_at:
                lane.failed.appendleft(write)
                await asyncio.sleep(_FIRST_RETRY)
            elif await self._must_try_again(write):
                self.untried -= not write.retry_in
                write.retry_in = min(_LONGEST_RETRY, 2 * write.retry_in or _FIRST_RETRY)
                write.retry_at = time.monotonic() + write.retry_in
                lane.failed.append(write)
                await asyncio.sleep(_FIRST_RETRY)  # or thousands that fail would keep the server busy
            else:
                self._finish(write)
        lane.workers -= 1
        if not lane.workers:
            del self._lanes[namespace]

    async def _must_try_again(self, write: Write) -> bool:
        await self._wait_for_turn(write.filed_at)
        await self._slots.acquire()
        sending = asyncio.ensure_future(write.send())
        try:
            await asyncio.wait([sending], timeout=_HANGS_AFTER)
            self._slots.release()
            await sending
        except ApiError as error:
            if error.status != 404:  # the namespace, or the record, is gone
                self._failures.report(error)
            return self._may_pass(error)
        except Exception:
            log.exception("A write failed")
        finally:
            sending.cancel()
        return False

    def _give_up(self, write: Write, why: str) -> None:
        self._losses.report(TimeoutError(why))
        self._finish(write)
        write.on_give_up()

    def _finish(self, write: Write) -> None:
        self._unfinished -= 1
        self.untried -= not write.retry_in
