"""Answers the runs' requests for a review. Those that ask together share one draft."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from math import inf
from typing import NamedTuple

from priority_operator.controller.context import Context
from priority_operator.execution.actions import Result, Review, Reviewed
from priority_operator.planner.draft import Draft
from priority_operator.planner.review import why_withdraw

# Seconds between rounds of reviews. A draft costs more the more plans there are, so with many plans the
# requests get longer to gather.
_PAUSE_PER_PLAN = 0.0002
_LONGEST_PAUSE = 0.03


class _Asked(NamedTuple):
    review: Review
    answer: asyncio.Future[Reviewed]


class _Line:
    """The most urgent first, and among those each namespace in turn. It holds one request per run at most."""

    def __init__(self) -> None:
        self._by_urgency = defaultdict[float, dict[str, deque[_Asked]]](dict)

    def __bool__(self) -> bool:
        return bool(self._by_urgency)

    def add(self, asked: _Asked) -> None:
        plan = asked.review.plan
        # Plans that are about to evict go by priority, ahead of all that only wait for a binding.
        urgency = plan.priority if asked.review.remaining else -inf
        self._by_urgency[urgency].setdefault(plan.pod.namespace, deque()).append(asked)

    def take(self) -> _Asked:
        urgency = max(self._by_urgency)
        namespaces = self._by_urgency[urgency]
        namespace = next(iter(namespaces))
        waiting = namespaces.pop(namespace)
        asked = waiting.popleft()
        if waiting:
            namespaces[namespace] = waiting  # at the back
        if not namespaces:
            del self._by_urgency[urgency]
        return asked


class Reviewer:
    def __init__(self, context: Context, draft_from: Callable[[int], Draft]) -> None:
        """Takes a way to make a draft with the plans from some priority up."""
        self._context, self._draft_from = context, draft_from
        self._line = _Line()
        self._has_requests = asyncio.Event()

    async def perform(self, review: Review) -> Result:
        started, answer = time.time(), asyncio.get_running_loop().create_future()
        self._line.add(_Asked(review, answer))
        self._has_requests.set()
        return Result(await answer, started)

    async def run(self) -> None:
        while await self._has_requests.wait():
            await self._context.cache.fresh.wait()
            async with self._context.time_slices.take() as lasts:
                plans = self._review_while(lasts)
            if not self._line:
                self._has_requests.clear()
            await asyncio.sleep(min(_LONGEST_PAUSE, plans * _PAUSE_PER_PLAN))

    def _review_while(self, lasts: Callable[[], bool]) -> int:
        """Returns how many plans the largest draft held."""
        drafts: dict[int, Draft] = {}
        while self._line:
            review, answer = self._line.take()
            # Plans of lower priority are left out: their room is not on offer until it is really free.
            priority = review.plan.priority
            try:
                draft = drafts[priority] = drafts.get(priority) or self._draft_from(priority)
                reason = why_withdraw(draft, review.plan, review.remaining, review.closely)
            except Exception as error:  # it ends this plan, and no other
                answer.set_exception(error)
                break
            answer.set_result(Reviewed(reason, draft.now))
            if reason or not lasts():  # the rest must not count on a plan that ends
                break
        return max((len(draft.plans) for draft in drafts.values()), default=0)
