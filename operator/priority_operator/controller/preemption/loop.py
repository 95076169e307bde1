"""The preemption loop. Kopf's handlers bring pods to the queue; decisions are made on the view as it is."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import cache
from math import inf

from priority_operator.client.events import REMIND_AFTER
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.driver import Driver
from priority_operator.controller.preemption.housekeeping import Housekeeper
from priority_operator.controller.preemption.shadows import Shadows
from priority_operator.controller.reporting.freed_room import FreedRoom
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.waking import observing, woken
from priority_operator.execution.planning import Answer, Planning
from priority_operator.execution.queue import FREE_RETRIES, Entry, PendingQueue, Round
from priority_operator.execution.run import Run, new_run
from priority_operator.execution.together import plans_of, unseen_of
from priority_operator.model.pods import Pod
from priority_operator.model.wire import Named
from priority_operator.planner.eligibility import is_managed, why_not_ours
from priority_operator.planner.plan import Plan, refuse
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster

log = logging.getLogger(__name__)


class PreemptionLoop:
    """Lives for one term as leader."""

    def __init__(self, context: Context, recorder: Recorder, tasks: asyncio.TaskGroup) -> None:
        self._context, self._cluster, self._recorder, self._tasks = context, context.cluster, recorder, tasks
        self._driver = Driver(context, recorder, tasks, self._run_ended)
        self._queue = PendingQueue(self._cluster)
        self._shadows = Shadows(self._cluster, recorder)
        self._housekeeper = Housekeeper(context, self._driver, self._queue, recorder, self._anything_changed)
        self._freed_room = FreedRoom(context, recorder.records, self._driver.planned_on)
        self._denied: dict[str, float] = {}
        self._wake = asyncio.Event()
        self._rules_are_new = False  # the view has a change of which Kopf has yet to tell

    async def run(self) -> None:
        cluster, context = self._cluster, self._context
        rules = (cluster.classes, cluster.eviction_policies, cluster.priority_policies)
        others = [store for store in cluster.stores.values() if not any(store is each for each in rules)]
        with (
            observing(self._pod_changed, cluster.pods, context.notices.pods),
            observing(self._rules_changed, context.notices.rules),
            observing(self._note_new_rules, *rules),
            observing(self._namespace_changed, cluster.namespaces),
            observing(self._anything_changed, *others),
        ):
            self._housekeeper.take_up_open_records()
            self._tasks.create_task(self._housekeeper.run())
            self._tasks.create_task(self._freed_room.run())
            self._rules_changed()
            while True:
                await self._driver.wants_plans.wait()
                await context.cache.fresh.wait()
                async with context.time_slices.take() as lasts:
                    gang = self._work_while(lasts)
                if gang:
                    await self._answer_aside(*gang)
                if (pause := self._queue.due_at() - time.time()) > 0:
                    await woken(self._wake, min(pause, 60))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._driver.pod_changed(old, new)
        if old and old.waiting and not (new and new.uid == old.uid and new.queued):
            self._forget(old)
        if new and new.waiting and (new.uid in self._queue.entries or self._context.notices.knows(new)):
            self._consider(new)

    def _note_new_rules(self, *_: object) -> None:
        self._rules_are_new = True

    def _rules_changed(self, *_: object) -> None:
        self._rules_are_new = False
        self._shadows.drop_unobserved()
        for pod in (
            *self._context.notices.pending_pods(),
            *(each.pod for each in self._queue.entries.values()),
        ):
            self._consider(pod, afresh=True)

    def _namespace_changed(self, old: Named | None, new: Named | None) -> None:
        if old and new and old.metadata.labels != new.metadata.labels:
            self._rules_changed()

    def _anything_changed(self, *_: object) -> None:
        if self._queue.cluster_changed():
            self._wake.set()

    def _is_ours(self, pod: Pod) -> bool:
        """A managed pod is, even where nothing can be done for it, so that it is told why."""
        return pod.queued and (
            is_managed(self._cluster, pod.template) or not why_not_ours(self._cluster, pod)
        )

    def _consider(self, pod: Pod, afresh: bool = False) -> None:
        if self._is_ours(pod):
            self._tell(self._queue.add(pod, afresh))
            self._wake.set()
        else:
            self._forget(pod)

    def _forget(self, pod: Pod) -> None:
        self._queue.forget(pod.uid)
        self._shadows.forget(pod.uid)

    def _planning(self, cluster: Cluster) -> Planning:
        now, runs = time.time(), self._driver.runs
        self._denied = {key: until for key, until in self._denied.items() if until > now}
        unseen = unseen_of(runs)._replace(
            denied=self._denied, pdb_blocked_since=self._queue.pdb_blocked_since
        )
        return Planning(cluster, now, plans_of(runs), self._shadows.plans, unseen)

    def _work_while(self, lasts: Callable[[], bool]) -> tuple[Pod, Round | None] | None:
        """Stops at a gang, and returns one of its members."""
        # Whichever pod is due must not be the first to gain from new rules, ahead of those that wait longer.
        if self._rules_are_new and self._queue.due_at() <= time.time():
            self._rules_changed()
        planning = cache(lambda: self._planning(self._cluster))
        highest_tried = cache(
            lambda: max(
                (each.pod.priority for each in self._queue.entries.values() if each.tried), default=-inf
            )
        )
        while lasts() and self._driver.wants_plans.is_set() and (item := self._queue.next(time.time())):
            pod, round_, started = item[0].pod, item[1], time.process_time()
            if pod.uid in self._driver:
                continue
            if why_not_ours(self._cluster, pod) is Reason.NotTried and pod.priority > highest_tried():
                self._queue.park(pod)
            elif not self._is_ours(pod):
                self._forget(pod)
            elif planning().takes_long(pod):
                return pod, round_
            elif not self._act_on(_answer(planning(), pod), round_, started):
                planning.cache_clear()
        return None

    async def _answer_aside(self, pod: Pod, round_: Round | None) -> None:
        """A gang can take seconds, so it is planned in a thread, on a copy of the view."""
        started = time.process_time()
        copy = self._cluster.fork()
        if member := copy.current(pod):
            planning = self._planning(copy)
            self._act_on(await asyncio.to_thread(_answer, planning, member), round_, started)

    def _act_on(self, answer: Answer, round_: Round | None, started: float) -> bool:
        """Returns whether the draft that gave the answer is still true."""
        decision, now = answer.decision, time.time()
        entries = [entry for pod in answer.pods if (entry := self._entry_of(pod))]
        for entry in entries:
            self._shadows.forget(entry.pod.uid, unless_recorded=not isinstance(decision, Plan))
        if answer.observed and entries:
            self._shadows.add(answer.observed)
        if isinstance(decision, Plan):
            if not (decision.fits_now and any(each.left_unbound for each in entries)):
                self._start(decision, entries)
                return True
            decision = refuse(Reason.AlreadyFits)
        for entry in entries:
            self._tell(self._queue.refused(entry.pod, decision, now))
            if entry.pod.nominated:
                self._housekeeper.clear_nominations_now()
        if round_:
            round_.charge(time.process_time() - started, now)
        return decision is answer.decision and decision.reason is not Reason.InternalError

    def _entry_of(self, planned: Pod) -> Entry | None:
        """A gang's plan covers members that Kopf has not brought up yet, or that have changed meanwhile."""
        pod = self._cluster.current(planned)
        if not (pod and pod.queued):
            return None
        return self._queue.entries.get(pod.uid) or self._queue.add(pod)

    def _start(self, plan: Plan, entries: list[Entry]) -> None:
        for entry in entries:
            self._queue.planned(entry.pod)
        victims = [each.pod for each in plan.victims]
        wary = any(each.ending for each in entries) or self._context.eviction_guards.may_refuse(victims)
        self._driver.start(new_run(plan, time.time(), dry_run=wary))

    def _tell(self, entry: Entry) -> None:
        refusal = entry.refusal
        # An observed plan has an Event of its own, and a pod that the scheduler has yet to try does not wait.
        if refusal and refusal.reason is not Reason.OnlyObserved and entry.waits:
            news = (refusal.reason.name, time.time() // REMIND_AFTER)
            if entry.told != news:
                entry.told = news
                self._recorder.events.refused(entry.pod, refusal, news)

    def _run_ended(self, run: Run) -> None:
        assert run.ending
        self._denied = self._denied | run.denied
        self._freed_room.plan_ended(record.name for record in run.records)
        self._anything_changed()
        for each in run.plan.assignments:
            pod, now = self._cluster.current(each.pod), time.time()
            if pod and self._is_ours(pod):
                entry = self._queue.plan_ended(pod, run.ending, run.started, now)
                if entry.failed_plans == FREE_RETRIES + 1 and run.ending is not Reason.LacksPermission:
                    self._recorder.events.plans_withdrawn(pod, run.ending)
                self._wake.set()


def _answer(planning: Planning, pod: Pod) -> Answer:
    try:
        return planning.answer(pod)
    except Exception:
        log.exception("Cannot plan for a pod", extra={"pod": pod.key})
        return Answer((pod,), refuse(Reason.InternalError))
