"""Does the chores that `execution/leftovers.py` names, each until it is done."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from priority_operator.client.api import ApiError
from priority_operator.client.moves import evict_if_orphaned, reattach
from priority_operator.client.pods import evict, nominate
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.driver import Driver
from priority_operator.controller.preemption.shares import Slots
from priority_operator.controller.reporting.pod_events import PodEvents
from priority_operator.controller.waking import observing, within, woken
from priority_operator.execution.leftovers import Chore, HandOver, Reattach, RemoveHolder, chores
from priority_operator.execution.moves import is_unsettled
from priority_operator.model.pods import Pod

log = logging.getLogger(__name__)

_REQUESTS_AT_ONCE = 4  # for one namespace's pods; any tenant can make pods that look detached
# Seconds.
_TICK = 1.0  # between looks while nothing happens
_SHORTEST_GAP = 0.02  # between looks, however much happens
_FIRST_POLL = 0.01  # for the watch to show what was just done; each pause is half as long again
_SHOWN_WITHIN = 2.0
_ADOPTED_WITHIN = 10.0  # by a ReplicaSet, unless it was deleted just then
_FIRST_RETRY, _LONGEST_RETRY = 0.25, 30.0
_TOLD_AT_PAUSE = 4 * _FIRST_RETRY  # the third failure; one or two are mostly a view that is just behind
_CUT_OFF_EVICTION_LANDS = 0.25  # at shutdown


class Tidier:
    def __init__(self, context: Context, driver: Driver, events: PodEvents, tasks: asyncio.TaskGroup) -> None:
        self._context, self._cluster, self._api = context, context.cluster, context.api
        self._driver, self._events, self._tasks = driver, events, tasks
        self._slots = Slots(_REQUESTS_AT_ONCE)
        self._busy: dict[str, asyncio.Task[None]] = {}  # by the UID of the chore's pod
        self._pauses: dict[str, float] = {}  # after its last failure
        self._news = asyncio.Event()
        driver.on_move_news = self._news.set

    async def undo_earlier_moves(self) -> None:
        """A new leader does this first. A detached pod cannot be moved, so a plan might evict it instead."""
        self._look()
        if self._busy:
            await asyncio.wait(self._busy.values(), timeout=_SHOWN_WITHIN)

    async def run(self) -> None:
        with observing(self._pod_changed, self._cluster.pods):
            while True:
                await woken(self._news, _TICK)
                await self._context.cache.fresh.wait()
                self._look()
                await asyncio.sleep(_SHORTEST_GAP)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.template.lifecycle.detached:
            self._news.set()

    def _chores(self) -> dict[str, Chore]:
        cluster, replacements = self._cluster, self._driver.replacements
        replacements.forget_old(time.time())
        if not (cluster.detached or cluster.place_holders or replacements.moves):
            return {}
        return {each.pod.uid: each for each in chores(cluster, self._driver.runs, replacements)}

    def _look(self) -> None:
        due = self._chores()
        self._pauses = {uid: pause for uid, pause in self._pauses.items() if uid in due}
        for uid in due.keys() - self._busy.keys() if self._context.leadership.held else ():
            self._busy[uid] = self._tasks.create_task(self._try(due[uid]))

    async def _try(self, chore: Chore) -> None:
        uid = chore.pod.uid
        try:
            await self._do(chore)
        except ApiError as error:
            pause = self._pauses[uid] = min(_LONGEST_RETRY, 2 * self._pauses.get(uid, 0) or _FIRST_RETRY)
            if pause == _TOLD_AT_PAUSE:
                log.warning("Cannot tidy up after a move", extra={"pod": chore.pod.key, "cause": str(error)})
            if pause >= _TOLD_AT_PAUSE and isinstance(chore, Reattach):
                self._events.stays_detached(chore.pod, str(error))
            await asyncio.sleep(pause)
        finally:
            del self._busy[uid]
            self._news.set()

    async def _do(self, chore: Chore) -> None:
        pod, cluster = chore.pod, self._cluster
        async with self._slots.take(pod.namespace):
            match chore:
                case HandOver(_, node):
                    await nominate(self._api, pod, node)
                case RemoveHolder():
                    await evict(self._api, pod)  # a Pending pod is simply deleted
                case Reattach():
                    taken_back = await reattach(self._api, pod)
                    self._events.move_undone(pod, taken_back)
                    self._context.metrics.undone_moves.inc()
        await _until(lambda: cluster.current(pod) != pod, _SHOWN_WITHIN)
        if isinstance(chore, Reattach):
            await _until(lambda: not is_unsettled(cluster, pod), _ADOPTED_WITHIN)
            if (now := cluster.current(pod)) and now.runs and not now.owner:
                async with self._slots.take(pod.namespace):
                    await evict_if_orphaned(self._api, pod)


async def _until(condition: Callable[[], bool], timeout: float) -> bool:
    async def poll() -> None:
        pause = _FIRST_POLL
        while not condition():
            await asyncio.sleep(pause)
            pause *= 1.5

    return await within(timeout, poll())


async def reattach_all(context: Context) -> None:
    """For a leader that stops. No other may follow, as when the operator is removed."""

    async def try_once(pod: Pod) -> None:
        async with slots.take(pod.namespace):
            with suppress(ApiError):  # the next leader tries again, and so does `kubectl priority release`
                await reattach(context.api, pod)

    if context.cluster.detached and context.leadership.held:
        await asyncio.sleep(_CUT_OFF_EVICTION_LANDS)
        slots = Slots(_REQUESTS_AT_ONCE)
        await asyncio.gather(*map(try_once, list(context.cluster.detached.values())))
