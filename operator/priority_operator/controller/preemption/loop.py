"""The preemption loop. Events only put pods on the agenda; decisions are made on the view as it is."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from functools import cache, partial
from math import inf

from priority_operator.client.events import REMIND_AFTER
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.agenda import Agenda
from priority_operator.controller.preemption.binding import NOT_BOUND
from priority_operator.controller.preemption.board import Board
from priority_operator.controller.preemption.executor import Executor
from priority_operator.controller.preemption.flight import Abandoned, Flight
from priority_operator.controller.preemption.housekeeping import Housekeeper
from priority_operator.controller.preemption.journal import Journal
from priority_operator.controller.preemption.shadows import Shadows
from priority_operator.controller.waking import observing, woken
from priority_operator.model.pods import Pod
from priority_operator.model.wire import Named
from priority_operator.planner.decision import decide
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import is_managed, left_alone
from priority_operator.planner.plan import Plan, Refusal, refuse
from priority_operator.planner.reasons import Reason
from priority_operator.policy.terms import terms_of

log = logging.getLogger(__name__)

LONGEST_BACK_OFF = 30.0


class PreemptionLoop:
    """Lives for one term as leader."""

    def __init__(self, context: Context, journal: Journal, tasks: asyncio.TaskGroup) -> None:
        self._context, self._cluster, self._journal, self._tasks = context, context.cluster, journal, tasks
        self._board = Board(context)
        self._executor = Executor(context, self._board, journal, tasks, self._abandoned)
        self._agenda = Agenda(self._cluster)
        self._shadows = Shadows(self._cluster, journal)
        # All of these are by pod key.
        self._short: dict[str, int] = {}  # managed pods that report a shortage, and their priority
        self._unreported: set[str] = set()  # managed pods that the scheduler has yet to try
        self._setbacks: Counter[str] = Counter()
        self._ignored_when_fitting: set[str] = set()
        self._told: dict[str, tuple[str, float]] = {}
        self._drafts: dict[bool, Draft] = {}

    async def run(self) -> None:
        cluster, context = self._cluster, self._context
        rules = (cluster.classes, cluster.eviction_policies, cluster.priority_policies)
        with (
            observing(self._pod_changed, cluster.pods),
            observing(self._rules_changed, *rules),
            observing(self._namespace_changed, cluster.namespaces),
            observing(self._anything_changed, *cluster.stores.values()),
        ):
            self._tasks.create_task(self._board.run())
            housekeeper = Housekeeper(context, self._board, self._agenda, self._journal, self._executor)
            housekeeper.take_up_open_records()
            self._tasks.create_task(housekeeper.run())
            self._rules_changed(None, None)
            while True:
                await self._executor.wants_plans.wait()
                async with context.time_slices.take() as lasts:
                    await context.cache.fresh.wait()
                    self._work_while(lasts)
                if (pause := self._agenda.due_at() - time.time()) > 0:
                    await woken(context.wake, min(pause, 60))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._board.follow(old, new)
        if old and old.waiting and not (new and new.waiting and new.uid == old.uid and not new.deadline):
            self._forget(old.key)
        if new and new.waiting and not new.deadline:
            self._consider(new)

    def _rules_changed(self, old: object, new: object) -> None:
        self._shadows.drop_unobserved()
        for pods in self._cluster.pending.values():
            for pod in pods.values():
                self._consider(pod)

    def _namespace_changed(self, old: Named | None, new: Named | None) -> None:
        if old and new and old.metadata.labels != new.metadata.labels:
            self._rules_changed(old, new)

    def _anything_changed(self, old: object, new: object) -> None:
        if self._agenda.awaits_change:
            self._context.wake.set()
        self._agenda.changes += 1

    def _consider(self, pod: Pod) -> None:
        assert pod.waiting
        self._unreported.discard(pod.key)
        self._short.pop(pod.key, None)
        if pod.waiting.shortage and pod.waiting.queued and is_managed(self._cluster, pod.template):
            self._short[pod.key] = pod.priority
            for key in self._unreported:
                self._agenda.add(self._cluster.pods[key])
            self._unreported.clear()
        if pod.uid in self._board.flights or self._agenda.is_backing_off(pod.key):
            return
        if left_alone(self._cluster, pod, behind_shortage=True):
            self._agenda.forget(pod.key)
        else:
            self._agenda.add(pod)
            self._context.wake.set()

    def _forget(self, key: str) -> None:
        self._agenda.forget(key)
        for known in (self._shadows.plans, self._short, self._setbacks, self._told):
            known.pop(key, None)
        self._unreported.discard(key)
        self._ignored_when_fitting.discard(key)

    def _work_while(self, lasts: Callable[[], bool]) -> None:
        mark = time.monotonic()
        highest_short = cache(lambda: max(self._short.values(), default=-inf))
        wants_plans = self._executor.wants_plans
        while lasts() and wants_plans.is_set() and (item := self._agenda.next(time.time())):
            key, round_ = item
            pod = self._cluster.pods.get(key)
            if pod and pod.waiting and pod.uid not in self._board.flights:
                self._attend(pod, behind_shortage=not pod.waiting.since and pod.priority <= highest_short())
            before, mark = mark, time.monotonic()
            if round_ and key in self._agenda.refusals:
                round_.charge(mark - before, time.time())
        self._drafts.clear()

    def _attend(self, pod: Pod, behind_shortage: bool) -> None:
        assert pod.waiting
        if reason := left_alone(self._cluster, pod, behind_shortage):
            self._agenda.forget(pod.key)
            if reason is Reason.NoShortage and not pod.waiting.since:
                self._unreported.add(pod.key)
            return
        try:
            decision = self._decide(pod)
        except Exception:
            log.exception("Cannot plan for a pod", extra={"pod": pod.key})
            self._drafts.clear()
            decision = refuse(Reason.NotModelled, "an internal error; the operator's log has more")
        if isinstance(decision, Refusal):
            self._refused(pod, decision)
            return
        self._agenda.forget(pod.key)
        self._drafts.pop(True, None)
        self._executor.launch(Flight(decision), cautious=pod.key in self._setbacks)

    def _decide(self, pod: Pod) -> Plan | Refusal:
        if terms_of(self._cluster, pod.template).observed:
            return self._shadows.observe(pod, partial(self._draft, True))
        decision = decide(self._draft(observing=False), pod)
        if isinstance(decision, Refusal):
            if any(obstacle.reason is Reason.Observed for obstacle in decision.obstacles):
                self._shadows.observe(pod, partial(self._draft, True))
        elif decision.fits_now and pod.key in self._ignored_when_fitting:
            self._drafts.clear()
            return refuse(Reason.AlreadyFits)
        else:
            self._shadows.plans.pop(pod.key, None)
        return decision

    def _draft(self, observing: bool) -> Draft:
        if observing not in self._drafts:
            self._drafts[observing] = self._board.draft(
                list(self._shadows.plans.values()) if observing else None
            )
        return self._drafts[observing]

    def _refused(self, pod: Pod, refusal: Refusal) -> None:
        now = time.time()
        self._agenda.refused(pod, refusal, now)
        if refusal.reason is Reason.OnlyObserved:
            return  # its plan has an Event of its own
        news = (refusal.reason.name, now // REMIND_AFTER)
        if pod.waiting and pod.waiting.since and self._told.get(pod.key) != news:
            self._told[pod.key] = news
            self._journal.refused(pod, refusal, news)

    def _abandoned(self, flight: Flight, ending: Abandoned) -> None:
        self._anything_changed(None, None)
        pod = self._cluster.current(flight.plan.pod)
        if not pod or not pod.waiting or pod.deadline:
            return
        if str(ending) == NOT_BOUND:
            self._ignored_when_fitting.add(pod.key)
        # Plans that keep falling through slow down, whatever the cause.
        self._setbacks[pod.key] += 1
        exponent = self._setbacks[pod.key] - (1 if ending.back_off else 4)
        if exponent >= 0:
            self._agenda.back_off(pod.key, time.time() + min(LONGEST_BACK_OFF, 0.1 * 2 ** min(exponent, 10)))
        self._consider(pod)
        self._context.wake.set()
