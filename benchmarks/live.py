"""Ten minutes of a cluster's life under real controllers, played with stock and with managed classes."""

import asyncio
import json
import os
import random
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime

import msgspec
import uvloop

from benchmarks import harness
from benchmarks.workloads import IGNORE_DISRUPTIONS, ZONE, timestamp
from priority_operator.client.api import Api
from priority_operator.client.credentials import Credentials
from priority_operator.client.reflector import Reflector
from priority_operator.model.groups import GROUP_LABEL, GROUP_SIZE
from priority_operator.model.pod_wire import Condition
from priority_operator.model.store import Kind, Store
from priority_operator.model.view import JOBS, NODES, PODS, reader
from priority_operator.model.wire import Named, Wire
from priority_operator.policy.record import PREEMPTIONS, Preemption
from priority_operator.sandbox import objects
from priority_operator.sandbox.control_plane import Sandbox

SECONDS = float(os.environ.get("LIVE_SECONDS", 600))
CLASSES = (100, 200, 300, 400)
_KINDS = {"Job": JOBS, "Deployment": Kind("apps/v1", "Deployment", "deployments")}
_NODES, _CPU, _START_UP = 30, 16, 10
_STARTS_APART = 15
_PREEMPTED = ("PreemptionByScheduler", "EvictionByEvictionAPI")


@dataclass
class App:
    name: str
    kind: str  # Deployment, Job or gang
    priority: int
    cpu: int
    size: int
    grace: int
    age: float

    def manifest(self):
        gang = self.kind == "gang"
        pod = objects.pod(
            self.name,
            f"class-{self.priority}",
            self.cpu,
            labels={GROUP_LABEL: self.name} if gang else None,
            annotations={objects.STOP_SECONDS: str(self.grace), objects.STARTUP_SECONDS: str(_START_UP)}
            | ({GROUP_SIZE: str(self.size)} if gang else {}),
            terminationGracePeriodSeconds=self.grace,
        )
        if self.kind == "Deployment":
            return objects.workload("Deployment", pod, self.size)
        return objects.job(pod, parallelism=self.size, podFailurePolicy=IGNORE_DISRUPTIONS)

    def path(self, named=True):
        return _KINDS.get(self.kind, JOBS).path("default", self.name if named else "")


def script(seed):
    """The residents, which fill the cluster, and what happens when."""
    rng, apps, acts = random.Random(seed), [], []

    def draw(priority, kinds):
        kind = rng.choice(kinds)
        cpu, size = (
            (4, rng.randint(2, 4)) if kind == "gang" else (rng.choice((1, 1, 2, 4)), rng.randint(2, 6))
        )
        grace = rng.choices((10, 30, 120), (45, 40, 15))[0]
        apps.append(
            App(f"{kind.lower()}-{len(apps)}", kind, priority, cpu, size, grace, rng.expovariate(1 / 7200))
        )
        return apps[-1]

    for priority, share in ((400, 0.12), (300, 0.25), (200, 0.4), (100, 1.05)):
        while sum(each.cpu * each.size for each in apps) < share * _NODES * _CPU:
            draw(
                priority,
                ("Deployment",) if priority == 400 else ("Deployment", "Deployment", "Job", "Job", "gang"),
            )
    residents = list(apps)
    services = [each for each in residents if each.kind == "Deployment" and each.priority > 100]
    at = 0
    while (at := at + rng.expovariate(1 / 10)) < SECONDS - 60:
        act, app = rng.choice(("scale", "scale", "roll", "arrive", "arrive")), rng.choice(services)
        if act == "scale":
            acts.append(
                (at, "PATCH", app.path(), {"spec": {"replicas": max(1, app.size + rng.randint(-2, 4))}})
            )
        elif act == "roll":
            acts.append(
                (
                    at,
                    "PATCH",
                    app.path(),
                    {"spec": {"template": {"metadata": {"labels": {"at": f"{at:.2f}"}}}}},
                )
            )
        else:
            app = draw(rng.choice(CLASSES[1:]), ("Job", "Job", "gang"))
            acts.append((at, "POST", app.path(named=False), app.manifest()))
            acts.append(
                (at + rng.uniform(90, 180), "DELETE", app.path(), {"propagationPolicy": "Background"})
            )
    acts += [(SECONDS / 2, "DELETE", NODES.path(name=f"node-{index}"), None) for index in range(0, _NODES, 3)]
    return residents, {each.name: each for each in apps}, sorted(acts, key=lambda each: each[0])


class _Spec(Wire, frozen=True):
    node_name: str = ""


class _Status(Wire, frozen=True):
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()


class _Pod(Named, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def waits(self):
        return not self.spec.node_name and not self.metadata.deletion_timestamp


class Tally:
    """What the pods' owners see."""

    def __init__(self, apps, pods):
        self._apps, self._pods, self._counted = apps, pods, set()
        self._waiting_since = {pod.key: time.monotonic() for pod in pods.values() if pod.waits}
        self.pending, self.evictions, self.lost_work = defaultdict(float), Counter(), 0.0

    def follow(self, old, new):
        pod = new or old
        app = self._apps[pod.metadata.labels["app"]]
        if new and new.waits:
            self._waiting_since.setdefault(pod.key, time.monotonic())
        elif since := self._waiting_since.pop(pod.key, None):
            self.pending[app.priority] += time.monotonic() - since
        if any(each.reason in _PREEMPTED for each in pod.status.conditions) and pod.key not in self._counted:
            self.evictions[app.name] += 1
            self.lost_work += self._seconds_lost(app, pod) * app.cpu / _CPU / 3600
            self._counted.add(pod.key)

    def _seconds_lost(self, app, pod):
        def age(each):
            return time.time() - each.status.start_time.timestamp() if each.status.start_time else 0

        if app.kind != "gang":
            return _START_UP if app.kind == "Deployment" else age(pod)
        members = [
            each
            for each in self._pods.values()
            if each.metadata.labels["app"] == app.name
            and each.spec.node_name
            and each.key not in self._counted
            if each.key == pod.key or not each.metadata.deletion_timestamp
        ]
        return app.size * min(map(age, members)) if len(members) >= app.size else 0

    def figures(self):
        for key in list(self._waiting_since):
            self.follow(self._pods[key], None)
        return {f"pending_s_{each}": self.pending[each] for each in reversed(CLASSES[1:])} | {
            "lost_work": self.lost_work,
            "victims": self.evictions.total(),
            "worst_hit": max(self.evictions.values(), default=0),
        }


async def _play(sandbox, seed):
    residents, apps, acts = script(seed)
    async with Api(Credentials(str(sandbox.kubeconfig))) as api:
        pods = Store(PODS, reader(_Pod))
        watching = asyncio.create_task(Reflector(api, pods).run())
        for app in residents:  # one by one and the highest first, so that nothing is preempted yet
            await api.send("POST", app.path(named=False), app.manifest())
            while (
                sum(
                    pod.metadata.labels["app"] == app.name and bool(pod.status.conditions)
                    for pod in pods.values()
                )
                < app.size
            ):
                await asyncio.sleep(0.05)
        await asyncio.sleep(2)
        for pod in [each for each in pods.values() if each.spec.node_name]:
            started = time.time() - apps[pod.metadata.labels["app"]].age
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(started + _START_UP)}
            status = {"startTime": timestamp(started), "conditions": [ready]}
            await api.patch(PODS.path("default", pod.name) + "/status", {"status": status})
        tally, began = Tally(apps, pods), time.monotonic()
        pods.observers.append(tally.follow)
        for at, method, path, body in (each for each in acts if each[0] < SECONDS):
            await asyncio.sleep(max(0, began + at - time.monotonic()))
            await (api.patch(path, body) if method == "PATCH" else api.send(method, path, body))
        await asyncio.sleep(began + SECONDS - time.monotonic())
        watching.cancel()
        return tally.figures()


def _in_vain(sandbox):
    """Room that is still to be had when time is up counts too."""
    stored = json.loads(sandbox.kubectl("get", "--raw", PREEMPTIONS.path()))["items"]
    records = msgspec.convert(stored, list[Preemption])
    return sum(len(each.casualties) for each in records if each.finished and each.room_unused)


def compare_at_once(seeds):
    """A play is mostly waiting, so all run side by side. Only their starts need the machine."""
    with ProcessPoolExecutor(len(seeds)) as pool:
        return list(pool.map(compare, seeds, range(0, _STARTS_APART * len(seeds), _STARTS_APART)))


def compare(seed, delay=0):
    time.sleep(delay)
    with ExitStack() as stack:
        sides = {side: stack.enter_context(Sandbox()) for side in ("scheduler", "operator")}
        for side, sandbox in sides.items():
            sandbox.start()
            classes = [objects.priority_class(f"class-{each}", each, side == "operator") for each in CLASSES]
            sandbox.apply(
                [*classes, *(objects.node(f"node-{n}", _CPU, {ZONE: f"z{n % 3}"}) for n in range(_NODES))]
            )
        operator = harness.start_operator(sides["operator"])

        async def both():
            return await asyncio.gather(*(_play(sandbox, seed) for sandbox in sides.values()))

        results = dict(zip(sides, uvloop.run(both()), strict=True))
        results["operator"]["in_vain"] = _in_vain(sides["operator"])
        assert "Traceback" not in operator.log, operator.log
    return results
