"""The preemption loop. Kopf's handlers bring pods to the queue; decisions are made on the view as it is."""

import asyncio
import logging
import time

from priority_operator.controller.context import Context
from priority_operator.controller.preemption.decider import Decider, is_ours
from priority_operator.controller.preemption.driver import Driver
from priority_operator.controller.preemption.housekeeping import Housekeeper
from priority_operator.controller.preemption.tidier import Tidier
from priority_operator.controller.reporting.freed_room import FreedRoom
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.waking import observing, woken
from priority_operator.execution.leftovers import resume_holds
from priority_operator.execution.moves import FAILED_MOVE_LASTS
from priority_operator.execution.queue import FREE_RETRIES, PendingQueue
from priority_operator.execution.run import Run
from priority_operator.model.pods import Pod
from priority_operator.model.wire import Named
from priority_operator.planner.reasons import Reason

log = logging.getLogger(__name__)

_LONGEST_SLEEP = 60.0  # seconds; alarms are set by the wall clock, which can jump
_EVENT_OF_THEIR_OWN = (Reason.LacksPermission, Reason.NotRecorded)  # endings


class PreemptionLoop:
    """Lives for one term as leader."""

    def __init__(self, context: Context, recorder: Recorder, tasks: asyncio.TaskGroup) -> None:
        self._context, self._cluster, self._recorder, self._tasks = context, context.cluster, recorder, tasks
        self._driver = Driver(context, recorder, tasks, self._run_ended)
        self._queue = PendingQueue(self._cluster)
        self._housekeeper = Housekeeper(context, self._driver, self._queue, recorder, self._anything_changed)
        self._freed_room = FreedRoom(context, recorder.records, self._driver.planned_on)
        self._tidier = Tidier(context, self._driver, recorder.events, tasks)
        self._wake = asyncio.Event()
        self._driver.on_room = self._wake.set
        self._decider = Decider(
            context,
            recorder,
            self._driver,
            self._queue,
            tasks,
            wake=self._wake.set,
            clear_nominations=self._housekeeper.clear_nominations_now,
        )
        self._rules_are_new = False  # the view has a change of which Kopf has yet to tell

    async def run(self) -> None:
        cluster, context = self._cluster, self._context
        rules = (cluster.classes, cluster.eviction_policies, cluster.priority_policies)
        others = [store for store in cluster.stores.values() if not any(store is each for each in rules)]
        with (
            observing(self._driver.follow_replacements, cluster.pods),
            observing(self._pod_changed, cluster.pods, context.notices.pods),
            observing(self._rules_changed, context.notices.rules),
            observing(self._note_new_rules, *rules),
            observing(self._namespace_changed, cluster.namespaces),
            observing(self._anything_changed, *others),
            context.selectors.notifying(self._selectors_answered),
        ):
            resume_holds(cluster, self._driver.replacements, time.time())
            self._housekeeper.take_up_open_records()
            await self._tidier.undo_earlier_moves()
            self._tasks.create_task(self._tidier.run())
            self._tasks.create_task(self._housekeeper.run())
            self._tasks.create_task(self._freed_room.run())
            self._rules_changed()
            while True:
                await context.cache.fresh.wait()
                async with context.time_slices.take() as lasts:
                    # New rules make all pods due, or one that is due anyway would gain ahead of older ones.
                    if self._rules_are_new and self._queue.due_at() <= time.time():
                        self._rules_changed()
                    self._wake.clear()
                    more_to_do = self._decider.decide_while(lasts)
                if not more_to_do:
                    await woken(self._wake, min(self._queue.more_due_at() - time.time(), _LONGEST_SLEEP))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._driver.pod_changed(old, new)
        if old and old.waiting and not (new and new.uid == old.uid and new.queued):
            self._decider.forget(old)
            if new and new.uid == old.uid and new.node:
                self._housekeeper.waits.bound(new)
        if new and new.waiting and (new.uid in self._queue.entries or self._context.notices.knows(new)):
            self._consider(new)

    def _note_new_rules(self, *_: object) -> None:
        self._rules_are_new = True

    def _rules_changed(self, *_: object) -> None:
        self._rules_are_new = False
        self._decider.observed.drop_unobserved()
        for pod in (
            *self._context.notices.pending_pods(),
            *(each.pod for each in self._queue.entries.values()),
        ):
            self._consider(pod, afresh=True)

    def _namespace_changed(self, old: Named | None, new: Named | None) -> None:
        if old and new and old.metadata.labels != new.metadata.labels:
            self._rules_changed()

    def _selectors_answered(self, namespace: str) -> None:
        for entry in list(self._queue.entries.values()):
            if entry.awaits_selectors_since and entry.pod.namespace == namespace:
                self._consider(entry.pod, afresh=True)

    def _anything_changed(self, *_: object) -> None:
        if self._queue.cluster_changed():
            self._wake.set()

    def _consider(self, pod: Pod, afresh: bool = False) -> None:
        try:
            if is_ours(self._cluster, pod):
                self._decider.report_refusal(self._queue.add(pod, afresh))
                self._wake.set()
            else:
                self._decider.forget(pod)
        except Exception:  # this runs inside the pod watch, which must go on
            log.exception("Cannot queue a pod", extra={"pod": pod.key})

    def _run_ended(self, run: Run) -> None:
        assert run.ending
        self._decider.note_denials(run.denied)
        self._freed_room.plan_ended(record.name for record in run.records)
        self._anything_changed()
        for each in run.plan.assignments:
            pod, now = self._cluster.current(each.pod), time.time()
            if pod and is_ours(self._cluster, pod):
                entry = self._queue.plan_ended(pod, run.ending, run.started, now)
                if entry.failed_plans == FREE_RETRIES + 1 and run.ending not in _EVENT_OF_THEIR_OWN:
                    self._recorder.events.plans_withdrawn(pod, run.ending)
                if entry.failed_plans > FREE_RETRIES and run.moves:  # or it would start replacements for ever
                    workloads = (victim.pod.template.lifecycle.workload for victim in run.plan.moves)
                    self._decider.note_denials(dict.fromkeys(workloads, now + FAILED_MOVE_LASTS))
                self._wake.set()
