"""Plays every node's kubelet: starts bound pods, and stops deleted ones after a set time."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta
from functools import partial

import uvloop
from msgspec import field
from pythonjsonlogger.json import JsonFormatter

from priority_operator.client.api import Api, ApiError
from priority_operator.client.credentials import Credentials
from priority_operator.client.reflector import Reflector
from priority_operator.model.store import Store
from priority_operator.model.view import NODES, PODS, reader
from priority_operator.model.wire import Meta, Named, Wire, forget_labels
from priority_operator.sandbox.objects import (
    AGE,
    EXIT_CODE,
    HOLD,
    READY,
    STARTUP_SECONDS,
    STOP_SECONDS,
    Object,
)

_LONGEST_SECONDS = 1e10  # some 300 years; much more would leave the range of a timestamp
_REQUESTS_AT_ONCE = 32  # enough for a burst, without crowding out the operator's own
_RETRY_SECONDS = 0.5  # after a request that failed, as while the API server restarts


class _Script(Wire, frozen=True):
    age: str = field(name=AGE, default="0")
    ready: str = field(name=READY, default="true")
    startup_seconds: str = field(name=STARTUP_SECONDS, default="0")
    stop_seconds: str = field(name=STOP_SECONDS, default="")
    exit_code: str = field(name=EXIT_CODE, default="143")  # that of a process ended by SIGTERM

    def __post_init__(self) -> None:
        """With a bad number the pod is logged as unreadable, rather than ending every kubelet later."""
        for seconds in (self.age, self.startup_seconds, self.stop_seconds or "0"):
            if not abs(float(seconds)) < _LONGEST_SECONDS:
                raise ValueError(f"{seconds} seconds is too long")
        int(self.exit_code)


class _Meta(Meta, frozen=True):
    annotations: _Script = _Script()
    finalizers: tuple[str, ...] = ()


class _Container(Wire, frozen=True):
    name: str = ""


class _Spec(Wire, frozen=True):
    node_name: str = ""
    containers: tuple[_Container, ...] = ()


class _Status(Wire, frozen=True):
    phase: str = ""


class _Pod(Named, frozen=True):
    metadata: _Meta = _Meta()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def __post_init__(self) -> None:
        forget_labels(self.metadata)


class Kubelets:
    def __init__(self, api: Api, tasks: asyncio.TaskGroup, stop_seconds: float) -> None:
        self._api, self._tasks, self._stop_seconds = api, tasks, stop_seconds
        self._requests = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self.pods, self.nodes = Store(PODS, reader(_Pod)), Store(NODES, reader(Named))
        self.pods.observers.append(self._pod_changed)
        self.nodes.observers.append(self._node_changed)

    def _pod_changed(self, old: _Pod | None, new: _Pod | None) -> None:
        if not new or not new.spec.node_name:
            return
        script = new.metadata.annotations
        if new.metadata.deletion_timestamp:
            if not (old and old.metadata.deletion_timestamp and old.metadata.uid == new.metadata.uid):
                self._later(float(script.stop_seconds or self._stop_seconds), partial(self._stop, new))
        elif new.status.phase == "Pending" or (old and old.metadata.annotations.ready != script.ready):
            self._later(0, partial(self._start, new))

    def _node_changed(self, old: Named | None, new: Named | None) -> None:
        """Does at once what the pod garbage collector does a minute after a node is gone."""
        for pod in self.pods.values() if old and not new else ():
            if old and pod.spec.node_name == old.name:
                self._later(0, partial(self._collect, pod))

    def _later(self, seconds: float, request: Callable[[], Awaitable[object]]) -> None:
        async def run() -> None:
            await asyncio.sleep(seconds)
            while True:
                try:
                    async with self._requests:
                        await request()
                    return
                except ApiError as error:
                    if error.status in (404, 409, 422):
                        return
                await asyncio.sleep(_RETRY_SECONDS)

        self._tasks.create_task(run())

    async def _start(self, pod: _Pod) -> None:
        script = pod.metadata.annotations
        started = _now() - timedelta(seconds=float(script.age))
        ready = _condition("Ready", script.ready.capitalize())
        if pod.status.phase != "Pending":
            await self._report(pod, {"conditions": [ready]})
            return
        ready["lastTransitionTime"] = started + timedelta(seconds=float(script.startup_seconds))
        left = float(script.startup_seconds) - float(script.age)
        condition = _condition("Ready", "False") if left > 0 else ready
        await self._report(pod, {"phase": "Running", "conditions": [condition], "startTime": started})
        if left > 0:
            self._later(left, partial(self._report, pod, {"conditions": [ready]}))

    async def _stop(self, pod: _Pod) -> None:
        code = int(pod.metadata.annotations.exit_code)
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": _now()}
        phase = "Failed" if code else "Succeeded"
        status = {
            "phase": phase,
            "conditions": [_condition("Ready", "False", reason="PodFailed" if code else "PodCompleted")],
            "containerStatuses": [
                {"name": each.name, "state": {"terminated": ended}} for each in pod.spec.containers
            ],
        }
        await self._remove(pod, status)

    async def _collect(self, pod: _Pod) -> None:
        lost = _condition("DisruptionTarget", "True", reason="DeletionByPodGC")
        await self._remove(pod, {"phase": "Failed", "conditions": [lost]})

    async def _report(self, pod: _Pod, status: Object) -> None:
        await self._api.send(
            "PATCH",
            PODS.path(pod.metadata.namespace, pod.name) + "/status",
            {"metadata": {"uid": pod.metadata.uid}, "status": status},
            content_type="application/strategic-merge-patch+json",
            params={"fieldManager": "kubelet"},
        )

    async def _remove(self, pod: _Pod, last_status: Object) -> None:
        # Without a finalizer the pod is gone in the same instant, so the write would only cost time.
        finalizers = self.pods.get(pod.key, pod).metadata.finalizers
        if finalizers and HOLD not in finalizers:
            await self._report(pod, last_status)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.metadata.uid}}
        await self._api.send("DELETE", PODS.path(pod.metadata.namespace, pod.name), options)


def _now() -> datetime:
    return datetime.now(UTC).replace(microsecond=0)


def _condition(kind: str, status: str, **details: str) -> Object:
    return {"type": kind, "status": status, "lastTransitionTime": _now(), **details}


async def _run(kubeconfig: str, stop_seconds: float) -> None:
    async with Api(Credentials(kubeconfig)) as api, asyncio.TaskGroup() as tasks:
        kubelets = Kubelets(api, tasks, stop_seconds)
        for reflector in (Reflector(api, kubelets.nodes), Reflector(api, kubelets.pods)):
            await reflector.list()
            tasks.create_task(reflector.run())
        print("ready", flush=True)


if __name__ == "__main__":
    logging.basicConfig()
    logging.root.handlers[0].setFormatter(JsonFormatter())  # shows each message's details
    uvloop.run(_run(sys.argv[1], float(sys.argv[2])))
