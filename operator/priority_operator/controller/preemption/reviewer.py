"""Answers the runs' requests for a review. Those that ask together share one draft."""

import asyncio
import time
from collections.abc import Callable

from priority_operator.controller.context import Context
from priority_operator.execution.actions import Result, Review, Verdict
from priority_operator.planner.draft import Draft
from priority_operator.planner.review import why_withdraw

_PAUSE_PER_PLAN = 0.0002
_LONGEST_PAUSE = 0.03


class Reviewer:
    def __init__(self, context: Context, draft_from: Callable[[int], Draft]) -> None:
        """Takes a way to make a draft with the plans from some priority up."""
        self._context, self._draft_from = context, draft_from
        self._asked: list[tuple[Review, asyncio.Future[Verdict]]] = []
        self._has_requests = asyncio.Event()

    async def perform(self, review: Review) -> Result:
        started, answer = time.time(), asyncio.get_running_loop().create_future()
        self._asked.append((review, answer))
        self._has_requests.set()
        return Result(review, started, await answer)

    async def run(self) -> None:
        while await self._has_requests.wait():
            await self._context.cache.fresh.wait()
            async with self._context.time_slices.take() as lasts:
                plans = self._review_while(lasts)
            if not self._asked:
                self._has_requests.clear()
            # A draft costs more the more plans there are, so requests get longer to gather.
            await asyncio.sleep(min(_LONGEST_PAUSE, plans * _PAUSE_PER_PLAN))

    def _review_while(self, lasts: Callable[[], bool]) -> int:
        drafts: dict[int, Draft] = {}
        # Those about to evict go first; the others only wait for a binding.
        self._asked.sort(key=lambda each: not each[0].remaining)
        while self._asked:
            review, answer = self._asked.pop(0)
            # Plans of lower priority are left out: their room is not on offer until it is really free.
            priority = review.plan.priority
            try:
                draft = drafts[priority] = drafts.get(priority) or self._draft_from(priority)
                verdict = Verdict(
                    why_withdraw(draft, review.plan, review.remaining, review.closely), draft.now
                )
            except Exception as error:  # it ends this plan, and no other
                answer.set_exception(error)
                break
            answer.set_result(verdict)
            if verdict.why_withdraw or not lasts():  # the rest must not count on a plan that ends
                break
        return max((len(draft.plans) for draft in drafts.values()), default=0)
