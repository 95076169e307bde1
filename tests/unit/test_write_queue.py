"""Records and Events on their way to an API server that fails for one namespace."""

import asyncio

import pytest

from priority_operator.client.api import ApiError
from priority_operator.client.events import Subject
from priority_operator.controller.reporting.retention import delete_records
from priority_operator.controller.reporting.write_lanes import Write, WriteLanes
from priority_operator.controller.reporting.write_queue import WriteQueue
from priority_operator.model.view import PODS


class Server:
    def __init__(self, fault=None):
        self.fault, self.written = fault, []

    async def send(self, method, path, body):
        if "/noisy/" in path:
            await self.fault()
        self.written.append(body["message"])

    async def store(self):
        await asyncio.sleep(0.01)
        self.written.append("record")


async def hang():
    await asyncio.Future()


async def fail():
    raise ApiError(500, "failed calling webhook")


async def at_once(filed_at):
    pass


def pod(namespace, name="pod"):
    return Subject(PODS, namespace, name, name)


@pytest.mark.parametrize("fault", [hang, fail])
def test_one_namespaces_failing_events_hold_back_no_others_and_records_go_first(fault):
    server = Server(fault)

    async def main():
        queue = WriteQueue(server)
        for index in range(1000):
            queue.event(pod("noisy", f"pod-{index}"), "Preempted", "noise")
            queue.paced_event(pod("noisy", f"pod-{index}"), "NotPreempting", "noise", news=1, warning=True)
        queue.event(pod("quiet"), "Preempted", "event")
        queue.paced_event(pod("quiet"), "NotPreempting", "event", news=1, warning=True)
        queue.records.add("noisy", Write(server.store))
        async with asyncio.timeout(20):
            while len(server.written) < 3:
                await asyncio.sleep(0.01)

    asyncio.run(main())
    assert server.written == ["record", "event", "event"]


def test_a_full_queue_drops_from_the_namespace_with_most_and_nothing_outlasts_the_deadline():
    server, given_up = Server(), []

    async def main():
        lanes = WriteLanes("a test", limit=5, deadline=5, may_pass=lambda _: True, wait_for_turn=at_once)
        lanes.add("quiet", Write(server.store))
        for index in range(10):
            write = Write(fail, on_give_up=lambda index=index: given_up.append(index))
            write.filed_at -= 4.9
            lanes.add("noisy", write)
        assert given_up == [*range(6)]
        await asyncio.wait_for(lanes.drain(), 20)
        assert not lanes._lanes and not lanes.untried

    asyncio.run(main())
    assert (server.written, sorted(given_up)) == (["record"], [*range(10)])


def test_old_records_are_deleted_side_by_side_and_one_failure_stops_no_other():
    names, deleted = [f"record-{n}" for n in range(10)], []

    class SlowRecords:
        """Answers no request until all have been sent."""

        sent = asyncio.Barrier(len(names))

        async def delete(self, name):
            await self.sent.wait()
            if name == names[0]:
                raise ApiError(500, "injected fault")
            deleted.append(name)

    asyncio.run(asyncio.wait_for(delete_records(SlowRecords(), names), 30))
    assert sorted(deleted) == names[1:]
