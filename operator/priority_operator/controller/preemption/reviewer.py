"""Answers the runs' requests for a review. Those that ask together share one draft."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from priority_operator.controller.context import Context
from priority_operator.controller.waking import woken
from priority_operator.execution.actions import Result, Review, Reviewed
from priority_operator.execution.proofs import PROOF_LASTS
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.review import verdict_on

# Seconds between rounds of reviews. A draft costs more the more plans there are, so with many plans the
# requests get longer to gather.
_PAUSE_PER_PLAN = 0.0002
_LONGEST_PAUSE = 0.03

_SLOW_REVIEW = 0.1  # seconds of CPU; a usual one takes a millisecond or two
_LONGEST_REST = PROOF_LASTS / 2  # or the proofs of a plan that waits for its review would always expire

# Just after a restart, a resumed plan's device selectors may have no answers yet. That must not end it.
_SELECTOR_WAITS = 3
_SELECTOR_WAIT = 1.0  # seconds


class Asked(NamedTuple):
    review: Review
    answer: asyncio.Future[Reviewed]


class ReviewQueue:
    """The most urgent first, and among those each namespace in turn. A run has one request in it at most."""

    def __init__(self) -> None:
        self._by_urgency = defaultdict[float, dict[str, deque[Asked]]](dict)
        self._resting_until: dict[str, float] = {}  # by namespace

    def add(self, asked: Asked) -> None:
        plan = asked.review.plan
        # Plans that are about to evict go by priority, ahead of all that only wait for a binding.
        urgency = plan.priority if asked.review.remaining else -inf
        self._by_urgency[urgency].setdefault(plan.pod.namespace, deque()).append(asked)

    def take(self, now: float) -> Asked | None:
        self._resting_until = {name: until for name, until in self._resting_until.items() if until > now}
        for urgency in sorted(self._by_urgency, reverse=True):
            namespaces = self._by_urgency[urgency]
            if name := next((each for each in namespaces if each not in self._resting_until), None):
                waiting = namespaces.pop(name)
                asked = waiting.popleft()
                if waiting:
                    namespaces[name] = waiting  # at the back
                if not namespaces:
                    del self._by_urgency[urgency]
                return asked
        return None

    def charge(self, namespace: str, seconds: float, now: float) -> None:
        """A slow review blocks the event loop, so its namespace then rests for as long."""
        if seconds > _SLOW_REVIEW:
            self._resting_until[namespace] = now + min(seconds, _LONGEST_REST)

    def due_at(self) -> float:
        waiting = (name for namespaces in self._by_urgency.values() for name in namespaces)
        return min((self._resting_until.get(name, -inf) for name in waiting), default=inf)


class Reviewer:
    def __init__(self, context: Context, draft_from: Callable[[int], Draft]) -> None:
        """Takes a way to make a draft with the plans from some priority up."""
        self._context, self._draft_from = context, draft_from
        self._queue = ReviewQueue()
        self._has_news = asyncio.Event()

    async def perform(self, review: Review) -> Result:
        started, reviewed = time.time(), await self._ask(review)
        for _ in range(_SELECTOR_WAITS):
            if reviewed.verdict.why_withdraw is not Reason.SelectorsPending:
                break
            await self._context.selectors.answers_for(review.plan.pod.namespace, _SELECTOR_WAIT)
            reviewed = await self._ask(review)
        return Result(reviewed, started)

    def _ask(self, review: Review) -> asyncio.Future[Reviewed]:
        answer: asyncio.Future[Reviewed] = asyncio.get_running_loop().create_future()
        self._queue.add(Asked(review, answer))
        self._has_news.set()
        return answer

    async def run(self) -> None:
        while True:
            while (pause := self._queue.due_at() - time.monotonic()) > 0:
                await woken(self._has_news, min(pause, _LONGEST_REST))
            await self._context.cache.fresh.wait()
            async with self._context.time_slices.take() as lasts:
                plans = self._review_while(lasts)
            await asyncio.sleep(min(_LONGEST_PAUSE, plans * _PAUSE_PER_PLAN))

    def _review_while(self, lasts: Callable[[], bool]) -> int:
        """Returns how many plans the largest draft held."""
        drafts: dict[int, Draft] = {}
        while asked := self._queue.take(time.monotonic()):
            review, answer = asked
            # Plans of lower priority are left out: their room is not on offer until it is really free.
            priority = review.plan.priority
            try:
                draft = drafts[priority] = drafts.get(priority) or self._draft_from(priority)
                started = time.thread_time()
                verdict = verdict_on(
                    draft, review.plan, review.remaining, review.closely, review.started, review.reconsider
                )
                self._queue.charge(review.plan.pod.namespace, time.thread_time() - started, time.monotonic())
            except Exception as error:  # it ends this plan, and no other
                answer.set_exception(error)
                break
            answer.set_result(Reviewed(verdict, draft.now))
            if verdict.why_withdraw or not lasts():  # the rest must not count on a plan that ends
                break
        return max((len(draft.plans) for draft in drafts.values()), default=0)
