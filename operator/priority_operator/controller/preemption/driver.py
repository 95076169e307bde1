"""Owns the runs in flight: gives `step` the clock and the view, and performs what it asks for."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from math import inf

from msgspec.structs import replace

from priority_operator.controller.context import Context
from priority_operator.controller.preemption.requests import Requests
from priority_operator.controller.preemption.reviewer import Reviewer
from priority_operator.controller.preemption.waker import Waker
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.waking import within
from priority_operator.execution.actions import Action, Result, Review, WakeScheduler
from priority_operator.execution.run import Phase, Run
from priority_operator.execution.step import World, step
from priority_operator.execution.together import contested, plans_of, unseen_of
from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason

log = logging.getLogger(__name__)

# Plans made long before their turn go stale, and miss higher pods that arrive meanwhile.
_MOST_EVICTING, _FEW_EVICTING = 32, 20


@dataclass(eq=False)
class _Driven:
    run: Run
    contested: frozenset[str]
    bindings: dict[str, str] = field(default_factory=dict)
    news: asyncio.Event = field(default_factory=asyncio.Event)


class Driver:
    def __init__(
        self, context: Context, recorder: Recorder, tasks: asyncio.TaskGroup, on_end: Callable[[Run], None]
    ) -> None:
        self._context, self._recorder, self._tasks, self._on_end = context, recorder, tasks, on_end
        self._requests, self._reviewer = Requests(context), Reviewer(context, self._draft_from)
        self._waker = Waker(context)
        self._all: dict[_Driven, None] = {}  # oldest first, as is `_evicting`
        self._evicting: list[_Driven] = []
        self._by_pod: dict[str, _Driven] = {}
        self._by_node: defaultdict[str, set[_Driven]] = defaultdict(set)
        self._watch_verified_at = -inf
        self.wants_plans = asyncio.Event()
        self.wants_plans.set()
        tasks.create_task(self._reviewer.run())
        tasks.create_task(self._waker.run())

    @property
    def runs(self) -> list[Run]:
        return [each.run for each in self._all]

    def __contains__(self, uid: object) -> bool:
        return uid in self._by_pod

    def run_of(self, pod: Pod) -> Run | None:
        return self._by_pod[pod.uid].run if pod.uid in self else None

    def start(self, run: Run) -> None:
        driven = _Driven(run, contested(self._context.cluster, run.plan))
        self._all[driven] = None
        for each in run.plan.assignments:
            self._by_node[each.node].add(driven)
            if not run.ending:
                self._by_pod[each.pod.uid] = driven
        if run.evicting:
            self._evicting.append(driven)
            if len(self._evicting) >= _MOST_EVICTING:
                self.wants_plans.clear()
        self._tasks.create_task(self._drive(driven))

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and (driven := self._by_pod.get(old.uid)):
            if new and new.uid == old.uid and new.node:
                driven.bindings[new.uid] = new.node
                self._context.write_queue.defer()
            driven.news.set()
        elif new and (node := new.node or new.nominated) and not (old and node in (old.node, old.nominated)):
            for driven in self._by_node.get(node, ()):  # it may have taken their room
                driven.news.set()

    def _draft_from(self, priority: int) -> Draft:
        runs = self.runs
        return Draft(self._context.cluster, time.time(), plans_of(runs, priority), unseen=unseen_of(runs))

    async def _drive(self, driven: _Driven) -> None:
        results: list[Result] = []
        while True:
            try:
                actions = self._step(driven, results)
                if driven.run.phase is Phase.Ended:
                    break
                results = await self._perform(actions)
                if not actions:
                    await within(driven.run.wake_at - time.time(), driven.news.wait())
            except Exception:
                log.exception("A plan failed", extra={"pod": driven.run.plan.pod.key})
                if driven.run.ending is Reason.InternalError:
                    break  # its record stays open, and is taken up again
                driven.run, results = replace(driven.run, ending=Reason.InternalError), []
        self._remove(driven)
        self._on_end(driven.run)

    def _step(self, driven: _Driven, results: list[Result]) -> list[Action]:
        context, before = self._context, driven.run
        driven.news.clear()
        earlier = self._evicting[: self._evicting.index(driven)] if driven in self._evicting else ()
        world = World(
            context.cluster,
            time.time(),
            may_act=context.leadership.held and context.cache.fresh.is_set(),
            its_turn=all(driven.contested.isdisjoint(each.contested) for each in earlier),
            watch_verified_at=self._watch_verified_at,
            bindings=driven.bindings,
        )
        driven.run, actions = step(before, results, world)
        self._watch_verified_at = max(self._watch_verified_at, driven.run.watch_verified_at)
        self._recorder.follow(before, driven.run, world.now, lambda: plans_of(self.runs))
        if not driven.run.evicting:
            self._done_evicting(driven)
        return actions

    async def _perform(self, actions: list[Action]) -> list[Result]:
        steps = list(map(self._begin, actions))
        return [await steps[0]] if len(steps) == 1 else list(await asyncio.gather(*steps))

    def _begin(self, action: Action) -> Awaitable[Result]:
        match action:
            case Review():
                return self._reviewer.perform(action)
            case WakeScheduler():
                return self._waker.perform(action)
        return self._requests.perform(action)

    def _done_evicting(self, driven: _Driven) -> None:
        if driven in self._evicting:
            self._evicting.remove(driven)
            for each in self._evicting:
                if not driven.contested.isdisjoint(each.contested):
                    each.news.set()
            if len(self._evicting) <= _FEW_EVICTING:
                self.wants_plans.set()

    def _remove(self, driven: _Driven) -> None:
        self._done_evicting(driven)
        del self._all[driven]
        for each in driven.run.plan.assignments:
            if self._by_pod.get(each.pod.uid) is driven:
                del self._by_pod[each.pod.uid]
            self._by_node[each.node].discard(driven)
            if not self._by_node[each.node]:
                del self._by_node[each.node]
