"""How the preemption loop shares its time. The planner is real; plans are collected, not carried out."""

import asyncio
import threading
from contextlib import asynccontextmanager
from math import inf

import pytest

from priority_operator.controller.context import Context
from priority_operator.controller.preemption import decider, loop
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.execution import planning
from priority_operator.execution.replacements import Replacements
from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.model.view import SCHEDULER_NAMES
from priority_operator.planner.reasons import Reason
from priority_operator.sandbox.objects import node
from tests.support.offline import pending, put, running, with_classes


class Driver:
    def __init__(self, *_):
        self.runs, self.replacements = [], Replacements()

    def start(self, run):
        self.runs.append(run)

    def run_of(self, pod):
        return None

    def __contains__(self, uid):
        return any(each.pod.uid == uid for run in self.runs for each in run.plan.assignments)

    def pod_changed(self, old, new):
        pass

    follow_replacements = pod_changed

    def has_room_for(self, pod):
        return True

    def planned_on(self, node):
        return []


class Leader:
    """Decisions for the namespace `slow` go on for as long as the test wants."""

    def __init__(self, monkeypatch):
        self.context = Context(None, "priority-operator", SCHEDULER_NAMES)
        self.context.cache.fresh.set()
        self.searches = self.may_finish = 0  # how many have started, and how many of those may end
        self.asked_for, self.refusals = [], {}
        decide_for = planning.decide_for

        def slowly(draft, pod):
            self.asked_for.append(pod.name)
            if pod.namespace == "slow":
                in_a_thread = threading.current_thread() is not threading.main_thread()
                self.searches += in_a_thread
                while not (in_a_thread and self.searches <= self.may_finish):
                    draft.check_time()
            return decide_for(draft, pod)

        monkeypatch.setattr(planning, "decide_for", slowly)
        monkeypatch.setattr(decider, "QUICK_DECISION", 0.05)
        monkeypatch.setattr(loop, "Driver", Driver)

    @asynccontextmanager
    async def leading(self):
        recorder = Recorder(self.context)
        recorder.events.refused = lambda pod, refusal, _: self.refusals.setdefault(pod.name, refusal.reason)
        async with asyncio.TaskGroup() as tasks:
            preemption = loop.PreemptionLoop(self.context, recorder, tasks)
            self.runs = preemption._driver.runs
            tasks.create_task(preemption.run())
            await asyncio.sleep(0)
            yield
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    def add(self, *manifests):
        cluster = put(self.context.cluster, *with_classes(manifests))
        for pod in cluster.pods.values():
            if pod.waiting:
                self.context.notices.pod_is_pending(pod.uid, pod.key)

    @property
    def plans(self):
        return [{each.pod.name: each.node for each in run.plan.assignments} for run in self.runs]


@pytest.fixture
def leader(monkeypatch):
    return Leader(monkeypatch)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def full(*nodes):
    return [each for name in nodes for each in (node(name), running(f"on-{name}", 1, 4, name))]


# A lower pod, with room of its own that the others cannot use.
LOWER = node("small", 1), running("on-small", 1, 1, "small"), pending("lower", 5, 1)


def member(name, priority=6, namespace="slow", gang="gang"):
    marks = {"labels": {GROUP_LABEL: gang}, "annotations": {GROUP_SIZE: "2"}}
    return pending(name, priority, 4, namespace=namespace, **marks)


def test_a_long_search_holds_back_lower_pods_but_no_equal_or_higher_neighbour(leader):
    async def main():
        async with leader.leading():
            leader.add(*full(*"abcd"), member("m1"), member("m2"))
            await until(lambda: leader.searches)
            leader.add(*LOWER)
            for count, (name, priority) in enumerate((("equal", 6), ("higher", 9)), 1):
                leader.add(pending(name, priority, 4))
                await until(lambda count=count: len(leader.plans) >= count)
            leader.may_finish = inf
            await until(lambda: len(leader.plans) == 4)

    asyncio.run(main())
    assert [sorted(each) for each in leader.plans] == [["equal"], ["higher"], ["m1", "m2"], ["lower"]]
    # The gang's first plan, made on a copy, chose the nodes that its neighbours took meanwhile.
    assert leader.searches == 2
    equal, higher, gang, _ = (set(each.values()) for each in leader.plans)
    assert gang.isdisjoint(equal | higher)


def test_a_gang_that_has_failed_before_holds_back_nobody_when_a_member_is_replaced(leader):
    async def main():
        async with leader.leading():
            leader.may_finish = inf
            leader.add(*full("a"), member("m1"), member("m2"))
            await until(lambda: len(leader.refusals) == 2)
            before = leader.may_finish = leader.searches
            leader.context.cluster.pods.drop("slow/m2")
            leader.add(member("m3"))
            await until(lambda: leader.searches > before)
            leader.add(*LOWER)
            await until(lambda: leader.plans)

    asyncio.run(main())
    assert leader.plans == [{"lower": "small"}]


def test_equal_pods_do_not_spoil_a_gangs_plan_twice(leader):
    async def main():
        async with leader.leading():
            leader.add(*full(*"abc"), member("m1"), member("m2"))
            await until(lambda: leader.searches)
            leader.add(pending("first", 6, 4))
            await until(lambda: leader.plans)
            leader.may_finish = 1
            await until(lambda: leader.searches == 2)
            leader.add(pending("second", 6, 4))
            await until(lambda: leader.asked_for.count("second") >= 2)
            leader.may_finish = inf
            await until(lambda: "second" in leader.refusals)

    asyncio.run(main())
    assert [sorted(each) for each in leader.plans] == [["first"], ["m1", "m2"]]


@pytest.mark.parametrize("where", ["the decision", "the copy", "the search"])
def test_an_error_while_planning_for_a_gangs_pod_refuses_that_pod_alone(leader, monkeypatch, where):
    decide_for = planning.decide_for

    def failing(draft, pod):
        if pod.name == "m1" and (where == "the decision" or threading.current_thread().name != "MainThread"):
            raise ValueError("as for a bug")
        return decide_for(draft, pod)

    def no_copy():
        raise MemoryError

    monkeypatch.setattr(planning, "decide_for", failing)
    if where == "the copy":
        monkeypatch.setattr(leader.context.cluster, "fork", no_copy)

    async def main():
        async with leader.leading():
            leader.may_finish = inf
            leader.add(*full("a"), member("m1"), member("m2"), *LOWER)
            await until(lambda: "m1" in leader.refusals and leader.plans)

    asyncio.run(main())
    assert (leader.refusals["m1"], leader.plans) == (Reason.InternalError, [{"lower": "small"}])


def test_a_pod_does_not_wait_for_kopf_to_work_through_the_pods_before_it(leader):
    async def main():
        async with leader.leading():
            cluster = put(leader.context.cluster, *with_classes([pending("noise", 5, 9), *LOWER]))
            leader.context.notices.pod_is_pending(cluster.pods["default/noise"].uid, "default/noise")
            await until(lambda: leader.plans)

    asyncio.run(main())
    assert leader.plans == [{"lower": "small"}]
