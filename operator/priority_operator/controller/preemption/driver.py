"""Owns the runs in flight: gives `step` the clock and the view, and performs what it asks for."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from priority_operator.controller.context import Context
from priority_operator.controller.preemption.requests import Requests
from priority_operator.controller.preemption.reviewer import Reviewer
from priority_operator.controller.preemption.shares import Allowance
from priority_operator.controller.preemption.waker import Waker
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.waking import within
from priority_operator.execution.actions import Action, Evict, Next, Result, Review, Wait, WakeScheduler
from priority_operator.execution.evictions import VICTIMS_AT_ONCE
from priority_operator.execution.proofs import Proof
from priority_operator.execution.replacements import Replacements
from priority_operator.execution.run import Ended, Run
from priority_operator.execution.step import step
from priority_operator.execution.together import contested, holds_up, plans_of, unseen_of
from priority_operator.execution.world import World
from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason

log = logging.getLogger(__name__)

# How many plans may be evicting. One that is made long before its turn goes stale, and misses higher pods.
_BUSY_AT = 32
_BUSY_UNTIL = 20  # so that planning resumes for a dozen pods, which share one draft, and not for each
_FAIR_SHARE = 4  # a namespace may have this many even so, or another's slow plans would shut it out
_MOST_EVICTING = 3 * _BUSY_AT

_EVICTIONS_AT_ONCE = 2 * VICTIMS_AT_ONCE  # in flight for one namespace's plans; each takes a connection


@dataclass(eq=False)
class _Driven:
    """A run in flight, with what the driver keeps beside it."""

    run: Run
    contested: frozenset[str]  # its nodes and PDBs
    bindings: dict[str, str] = field(default_factory=dict)
    news: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def namespace(self) -> str:
        return self.run.plan.pod.namespace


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
        self._by_mover: dict[str, _Driven] = {}  # by the UID of a victim whose move has started
        self.replacements = Replacements()
        # The evicting plans that have requests to send. One that waits for its moves keeps nobody busy.
        self._active: set[_Driven] = set()
        self._active_by_namespace = Counter[str]()
        self._busy = False  # from `_BUSY_AT` active plans, until they are down to `_BUSY_UNTIL`
        self._evictions = Allowance(_EVICTIONS_AT_ONCE)
        self._watch_proof: Proof | None = None  # the newest of any run
        self.on_room: Callable[[], None] = lambda: None  # called when `has_room_for` may have become true
        self.on_move_news: Callable[[], None] = lambda: None  # called when a move may have left a chore
        tasks.create_task(self._reviewer.run())
        tasks.create_task(self._waker.run())

    @property
    def runs(self) -> list[Run]:
        return [each.run for each in self._all]

    def __contains__(self, uid: object) -> bool:
        return uid in self._by_pod

    def run_of(self, pod: Pod) -> Run | None:
        return self._by_pod[pod.uid].run if pod.uid in self else None

    def planned_on(self, node: str) -> list[Pod]:
        """The pods for which live plans hold room on this node."""
        plans = plans_of(each.run for each in self._by_node.get(node, ()))
        return [each.pod for plan in plans for each in plan.assignments if each.node == node]

    def has_room_for(self, pod: Pod) -> bool:
        """Whether a plan for this pod could start now."""
        return not self._busy or (
            self._active_by_namespace[pod.namespace] < _FAIR_SHARE and len(self._active) < _MOST_EVICTING
        )

    def start(self, run: Run) -> None:
        driven = _Driven(run, contested(self._context.cluster, run.plan))
        self._all[driven] = None
        for each in run.plan.assignments:
            self._by_node[each.node].add(driven)
            if not run.ending:
                self._by_pod[each.pod.uid] = driven
        if run.evicting:
            self._evicting.append(driven)
            self._active.add(driven)
            self._active_by_namespace[driven.namespace] += 1
            if len(self._active) >= _BUSY_AT:
                self._busy = True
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

    def follow_replacements(self, old: Pod | None, new: Pod | None) -> None:
        """Unlike `pod_changed`, it must hear of each change exactly once."""
        for uid in self.replacements.pod_changed(old, new, time.time()):
            self.on_move_news()
            if driven := self._by_mover.get(uid):
                driven.news.set()

    def _draft_from(self, priority: int) -> Draft:
        runs = self.runs
        return Draft(
            self._context.cluster,
            time.time(),
            plans_of(runs, priority),
            unseen=unseen_of(runs, self.replacements),
        )

    async def _drive(self, driven: _Driven) -> None:
        results: list[Result] = []
        while True:
            try:
                upcoming = self._step(driven, results)
                if driven.run.ended:
                    break
                if isinstance(upcoming, Wait):
                    results = []
                    await within(upcoming.until - time.time(), driven.news.wait())
                else:
                    results = await self._perform(upcoming, driven.namespace)
            except Exception:
                log.exception("A plan failed", extra={"pod": driven.run.plan.pod.key})
                if driven.run.ending is Reason.InternalError:
                    break  # its record stays open, and is taken up again
                driven.run, results = replace(driven.run, ending=Reason.InternalError), []
        self._remove(driven)
        self._on_end(driven.run)

    def _step(self, driven: _Driven, results: list[Result]) -> Next:
        context, before = self._context, driven.run
        driven.news.clear()
        earlier = self._evicting[: self._evicting.index(driven)] if driven in self._evicting else ()
        world = World(
            context.cluster,
            time.time(),
            self.replacements,
            may_act=context.leadership.held and context.cache.fresh.is_set(),
            its_turn=all(
                driven.contested.isdisjoint(each.contested) or not holds_up(each.run.plan, before.plan)
                for each in earlier
            ),
            eviction_slots=self._evictions.free(driven.namespace),
            watch_proof=self._watch_proof,
            bindings=driven.bindings,
        )
        driven.run, upcoming = step(before, results, world)
        if proof := driven.run.watch_proof:
            self._watch_proof = max(proof, self._watch_proof or proof)
        self._recorder.follow(before, driven.run, world.now, self.replacements)
        if driven.run.moves or driven.run.plan.moves:
            self._follow_moves(driven, before, upcoming, world.now)
        if not driven.run.evicting:
            self._done_evicting(driven)
        return upcoming

    def _follow_moves(self, driven: _Driven, before: Run, upcoming: Next, now: float) -> None:
        run = driven.run
        self.replacements.follow(run, now)
        if run.moves is not before.moves:
            self._by_mover |= dict.fromkeys(run.moves, driven)
        if run.ending or run.victims != before.victims:
            self.on_move_news()
        if isinstance(upcoming, Wait) and run.records:
            self._no_longer_active(driven)

    async def _perform(self, actions: list[Action], namespace: str) -> list[Result]:
        evictions = sum(isinstance(each, Evict) for each in actions)
        self._evictions.take(namespace, evictions)
        try:
            begun = [self._begin(each, namespace) for each in actions]
            # Most steps have one action, which needs no task of its own.
            return [await begun[0]] if len(begun) == 1 else await asyncio.gather(*begun)
        finally:
            self._evictions.give_back(namespace, evictions)

    def _begin(self, action: Action, namespace: str) -> Awaitable[Result]:
        match action:
            case Review():
                return self._reviewer.perform(action)
            case WakeScheduler():
                return self._waker.perform()
        return self._requests.perform(action, namespace)

    def _done_evicting(self, driven: _Driven) -> None:
        if driven in self._evicting:
            self._evicting.remove(driven)
            for each in self._evicting:
                if not driven.contested.isdisjoint(each.contested):
                    each.news.set()
            self._no_longer_active(driven)

    def _no_longer_active(self, driven: _Driven) -> None:
        if driven in self._active:
            self._active.remove(driven)
            self._active_by_namespace -= Counter([driven.namespace])
            if len(self._active) <= _BUSY_UNTIL:
                self._busy = False
            self.on_room()

    def _remove(self, driven: _Driven) -> None:
        self._done_evicting(driven)
        del self._all[driven]
        for uid in driven.run.moves:
            if self._by_mover.get(uid) is driven:
                del self._by_mover[uid]
        self.replacements.follow(replace(driven.run, phase=Ended()), time.time())  # also after an error
        for each in driven.run.plan.assignments:
            if self._by_pod.get(each.pod.uid) is driven:
                del self._by_pod[each.pod.uid]
            self._by_node[each.node].discard(driven)
            if not self._by_node[each.node]:
                del self._by_node[each.node]
