"""Takes pods from the queue, has the planner decide for each, and acts on the answer."""

import asyncio
import logging
import time
from collections.abc import Callable
from functools import cache, partial
from math import inf

from priority_operator.client.events import reminder
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.driver import Driver
from priority_operator.controller.preemption.long_searches import LongSearches, Search
from priority_operator.controller.preemption.observed_plans import ObservedPlans
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.time_slices import QUICK_DECISION, TimeLimit
from priority_operator.execution.planning import Answer, Interrupted, Planning
from priority_operator.execution.queue import Entry, PendingQueue
from priority_operator.execution.rechecks import Cost
from priority_operator.execution.run import new_run
from priority_operator.execution.together import plans_of, unseen_of
from priority_operator.model.pods import Pod
from priority_operator.planner.eligibility import is_managed, why_not_ours
from priority_operator.planner.plan import Plan, refuse
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import Cluster

log = logging.getLogger(__name__)

_ASK_AGAIN_AFTER = 0.25  # seconds, for a pod that waits for another's long search or for device selectors
_SELECTORS_AWAITED = 5.0  # seconds before the pod is told of that wait; it normally lasts milliseconds
_LOWER_MOVE_ENDS_WITHIN = 5.0  # seconds: two reviews
_REASONS_REMEMBERED = 3  # besides the latest, for a gang's member


def is_ours(cluster: Cluster, pod: Pod) -> bool:
    """A managed pod is, even where nothing can be done for it, so that it is told why."""
    return pod.queued and (
        is_managed(cluster, pod.template) or why_not_ours(cluster, pod) in (None, Reason.ClassGone)
    )


class Decider:
    def __init__(
        self,
        context: Context,
        recorder: Recorder,
        driver: Driver,
        queue: PendingQueue,
        tasks: asyncio.TaskGroup,
        wake: Callable[[], None],
        clear_nominations: Callable[[], None],
    ) -> None:
        self._context, self._cluster, self._events = context, context.cluster, recorder.events
        self._driver, self._queue = driver, queue
        self._wake, self._clear_nominations = wake, clear_nominations
        self._searches = LongSearches(context.time_slices, tasks, self._search_ended)
        self.observed = ObservedPlans(self._cluster, recorder)
        self._denied: dict[str, float] = {}  # as in `Unseen`

    def forget(self, pod: Pod) -> None:
        self._queue.forget(pod.uid)
        self.observed.forget(pod.uid)

    def note_denials(self, denied: dict[str, float]) -> None:
        self._denied = self._denied | denied  # a new dict, since a search may be reading the old one

    def decide_while(self, lasts: Callable[[], bool]) -> bool:
        """Returns whether time ran out before the work did."""
        planning = cache(partial(self._planning, self._cluster))
        highest_tried = cache(self._highest_tried)
        while lasts():
            entry = self._queue.next(time.time(), self._searches.may_go, self._driver.has_room_for)
            if not entry:
                return False
            pod = entry.pod
            try:
                if pod.uid in self._driver:
                    self._queue.planned(pod)
                elif why_not_ours(self._cluster, pod) is Reason.NotTried and pod.priority > highest_tried():
                    self._queue.await_scheduler(pod)  # nothing suggests that the cluster is full for it
                elif not is_ours(self._cluster, pod):
                    self.forget(pod)
                elif not self._decide(entry, planning()):
                    planning.cache_clear()
            except Exception:
                self._act_on(_failure(pod))
                planning.cache_clear()
        return True

    def _highest_tried(self) -> float:
        return max((each.pod.priority for each in self._queue.entries.values() if each.tried), default=-inf)

    def _planning(self, cluster: Cluster) -> Planning:
        now, runs = time.time(), self._driver.runs
        self._denied = {key: until for key, until in self._denied.items() if until > now}
        unseen = unseen_of(runs, self._driver.replacements)._replace(
            denied=self._denied,
            pdb_blocked_since=self._queue.pdb_blocked_since,
            moving_since=self._queue.moving_since,
        )
        return Planning(cluster, now, plans_of(runs), self.observed.plans, unseen)

    def _decide(self, entry: Entry, planning: Planning) -> bool:
        """Returns whether `planning` can serve the next pod too."""
        pod, cpu, clock = entry.pod, time.thread_time(), time.monotonic()
        try:
            answer = planning.answer(pod, TimeLimit(QUICK_DECISION).check)
        except Interrupted:
            self._search_for(entry)
            return False
        finally:
            self._queue.charge(pod, Cost(time.thread_time() - cpu, time.monotonic() - clock), time.time())
        if isinstance(plan := answer.decision, Plan) and (
            self._searches.has_first_claim(plan) or self._evicts_amid_undoing(plan)
        ):
            for each in filter(None, map(self._entry_of, answer.pods)):
                self._queue.postpone(each.pod, time.time() + _ASK_AGAIN_AFTER)
            return False
        entry.slow, clock = False, time.monotonic()
        try:
            return self._act_on(answer)
        finally:  # for a large gang this takes as long as the decision
            self._queue.charge_turn(pod, time.monotonic() - clock)

    def _evicts_amid_undoing(self, plan: Plan) -> bool:
        """A detached pod looks unmovable, so the plan is made again once its move is undone.

        A live move is undone too, as soon as its review sees a higher pod that would take its room.
        """
        if not self._driver.replacements.moves:
            return False
        since = (plan.pod.waiting and plan.pod.waiting.since) or plan.pod.started
        just_came = time.time() < since + _LOWER_MOVE_ENDS_WITHIN
        undoing = {uid for run in self._driver.runs if run.ending or just_came for uid in run.moves}
        return bool(undoing) and any(each.pod.uid in undoing and not each.move for each in plan.victims)

    def _search_for(self, entry: Entry) -> None:
        self._queue.proved_slow(entry.pod)
        if self._searches.can_start(entry):
            work = partial(_answer_or_fail, self._planning(self._cluster.fork()), entry.pod)
            self._searches.start(entry, self._queue.changes, work)

    def _search_ended(self, search: Search, answer: Answer) -> None:
        pod, decision = search.pod, answer.decision
        self._queue.charge(pod, Cost(search.cpu_seconds, search.clock_seconds), time.time())
        try:
            if not isinstance(decision, Plan):
                for entry in filter(None, map(self._entry_of, answer.pods)):
                    entry.searched_in_vain |= not decision.names(Reason.SelectorsPending)
                self._act_on(answer)
                if self._queue.changes != search.changes:
                    self._queue.cluster_changed()  # the refusal has not seen those
            elif self._still_stands(decision, search):
                self._act_on(answer)
        except Exception:
            self._act_on(_failure(pod))
        self._wake()

    def _still_stands(self, plan: Plan, search: Search) -> bool:
        """If it does not, its pods are still due, and the search starts again."""
        newer = plans_of(run for run in self._driver.runs if run.started >= search.started)
        if any(each.pod.uid in self._driver for each in plan.assignments) or self._evicts_amid_undoing(plan):
            return False
        if self._planning(self._cluster).still_stands(plan, newer):
            return True
        if any(each.priority == plan.priority and each.pod.namespace != plan.pod.namespace for each in newer):
            nodes = search.wanted_nodes | {each.node for each in plan.assignments}
            for entry in self._queue.gang_of(search.pod):
                entry.wanted_nodes = nodes
        return False

    def _act_on(self, answer: Answer) -> bool:
        """Returns whether the draft that gave the answer is still true."""
        decision, now = answer.decision, time.time()
        entries = list(filter(None, map(self._entry_of, answer.pods)))
        for entry in entries:
            self.observed.forget(entry.pod.uid, unless_recorded=not isinstance(decision, Plan))
        if answer.observed and entries:
            self.observed.add(answer.observed)
        if isinstance(decision, Plan):
            if not (decision.fits_now and any(each.left_unbound for each in entries)):
                self._start(decision, entries)
                return True
            decision = refuse(Reason.AlreadyFits)
        for entry in entries:
            if decision.names(Reason.SelectorsPending):
                entry.awaits_selectors_since = entry.awaits_selectors_since or now
                if now < entry.awaits_selectors_since + _SELECTORS_AWAITED:
                    self._queue.postpone(entry.pod, now + _ASK_AGAIN_AFTER)
                    continue
            else:
                entry.awaits_selectors_since = 0
            self.report_refusal(self._queue.refused(entry.pod, decision, now))
            if entry.pod.nominated:
                self._clear_nominations()
        return decision is answer.decision

    def _entry_of(self, planned: Pod) -> Entry | None:
        """A gang's plan covers members that Kopf has not brought up yet, or that have changed meanwhile."""
        pod = self._cluster.current(planned)
        if not (pod and pod.queued):
            return None
        return self._queue.entries.get(pod.uid) or self._queue.add(pod)

    def _start(self, plan: Plan, entries: list[Entry]) -> None:
        has_moves = bool(plan.moves)
        for entry in entries:
            self._queue.planned(entry.pod)
            if has_moves:
                entry.moving_since = entry.moving_since or time.time()
        victims = [each.pod for each in plan.victims]
        may_be_refused = self._context.eviction_guards.may_refuse(victims)
        failed_before = any(each.ending for each in entries)
        self._driver.start(new_run(plan, time.time(), dry_run=failed_before or may_be_refused))

    def report_refusal(self, entry: Entry) -> None:
        """Posts an Event if the reason is new, or the last Event is about to expire."""
        refusal = entry.refusal
        # An observed plan has an Event of its own, and a pod that the scheduler has yet to try does not wait.
        if refusal and refusal.reason is not Reason.OnlyObserved and entry.waits:
            news = (refusal.reason.name, reminder())
            if news not in entry.told:
                # A gang's reason flips whenever a member is replaced, and each flip would tell them all.
                entry.told = (
                    news,
                    *entry.told[: _REASONS_REMEMBERED * bool(entry.pod.template.lifecycle.gang)],
                )
                self._events.refused(entry.pod, refusal, news)


def _answer_or_fail(planning: Planning, pod: Pod, check_time: Callable[[], None]) -> Answer:
    try:
        return planning.answer(pod, check_time)
    except Exception:
        return _failure(pod)


def _failure(pod: Pod) -> Answer:
    """Logs the error that is being handled, and refuses this pod alone."""
    log.exception("Cannot plan for a pod", extra={"pod": pod.key})
    return Answer((pod,), refuse(Reason.InternalError))
