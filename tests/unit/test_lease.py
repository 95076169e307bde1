"""The Lease on a virtual clock, against a server whose every answer takes as long."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from priority_operator.client import lease
from priority_operator.client.api import ApiError


class Server:
    def __init__(self, monkeypatch, round_trip):
        self.now, self.round_trip, self.stored = 1000.0, round_trip, {"metadata": {}, "spec": {}}
        monkeypatch.setattr(lease, "time", SimpleNamespace(monotonic=lambda: self.now, time=lambda: self.now))
        monkeypatch.setattr(lease, "asyncio", SimpleNamespace(sleep=self.sleep))

    async def sleep(self, seconds):
        self.now += seconds

    async def send_once(self, method, path, body=None, *, timeout):
        self.now += min(self.round_trip, timeout)
        if self.round_trip > timeout:
            raise ApiError(0, "timed out")
        self.stored = body or self.stored
        return json.dumps(self.stored).encode()


@pytest.mark.parametrize(("round_trip", "duration"), [(0.01, 15), (1.2, 15), (4, 30), (6, 45), (9, 68)])
def test_a_slow_server_stretches_the_lease_and_two_replicas_never_hold_it(monkeypatch, round_trip, duration):
    server = Server(monkeypatch, round_trip)
    leader, standby = (lease.Leadership(server, "home", "lease", name) for name in ("leader", "standby"))
    asyncio.run(leader.acquire(lambda: True))
    end = server.now + 600
    asyncio.run(leader.keep(lambda: server.now < end))
    assert server.now >= end and leader.held
    assert server.stored["spec"]["leaseDurationSeconds"] == duration

    # The leader is heard from no more, and the standby has a fast connection.
    server.round_trip, died = 0.001, server.now
    asyncio.run(standby.acquire(lambda: True))
    assert not leader.held
    assert server.now - died == pytest.approx(duration, abs=2 * lease.POLL_EVERY)
