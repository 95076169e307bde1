"""No namespace can use up what the plans of all namespaces share."""

import asyncio
from math import inf

from priority_operator.client.replies import LARGEST_PAGE, PageSize
from priority_operator.controller.preemption.reviewer import Asked, ReviewQueue
from priority_operator.controller.preemption.shares import Allowance, Slots
from priority_operator.execution.actions import Review
from priority_operator.planner.plan import Assignment, Plan
from tests.support.offline import pending
from tests.support.virtual import read


def queue_of(*asking):
    queue = ReviewQueue()
    for namespace, priority, evicting in asking:
        plan = Plan((Assignment(read(pending("pod", priority, 1, namespace=namespace)), "a"),))
        queue.add(Asked(Review(plan, frozenset(["victim"] * evicting), ()), None))
    return queue


def drain(queue, now=0):
    return [each.review.plan.pod.namespace for each in iter(lambda: queue.take(now), None)]


def test_reviews_go_by_priority_and_then_to_each_namespace_in_turn():
    queue = queue_of(("waits", 9, False), *[("noisy", 5, True)] * 3, ("equal", 5, True), ("higher", 6, True))
    assert drain(queue) == ["higher", "noisy", "equal", "noisy", "noisy", "waits"]
    assert queue.due_at() == inf


def test_a_namespace_rests_after_a_slow_review():
    queue = queue_of(("noisy", 9, True), ("other", 5, True))
    queue.charge("noisy", 0.5, now=10)
    queue.charge("other", 0.002, now=10)
    assert (drain(queue, 10), queue.due_at(), drain(queue, 10.5)) == (["other"], 10.5, ["noisy"])


def test_requests_that_hang_leave_slots_for_other_namespaces():
    slots, inside = Slots(per_namespace=2), []

    async def hang(namespace):
        async with slots.take(namespace):
            inside.append(namespace)
            await asyncio.Future()

    async def main():
        tasks = [asyncio.create_task(hang(each)) for each in "a" * 50 + "b" * 50 + "cdef"]
        await asyncio.sleep(0)
        assert not any(each.done() for each in tasks)

    asyncio.run(main())
    assert "".join(inside) == "aabbcd"


def test_evictions_in_flight_are_limited_for_each_namespace_and_for_all():
    allowance = Allowance(per_namespace=10)
    allowance.take("a", 10)
    assert (allowance.free("a"), allowance.free("b")) == (0, 10)
    allowance.take("b", 10)
    allowance.take("c", 7)
    assert allowance.free("d") == 3
    allowance.give_back("a", 10)
    assert allowance.free("a") == 10


def test_a_list_gets_past_huge_objects_among_small_ones_in_few_requests():
    left, size, requests = [3_000] * 20_000 + [1_500_000] * 300 + [3_000] * 20_000, PageSize(), 0
    while left:
        page, requests = left[: size.objects], requests + 1
        if sum(page) > LARGEST_PAGE:
            assert size.shrink()
        else:
            size.learn(len(page), sum(page))
            del left[: len(page)]
    assert requests < 150
