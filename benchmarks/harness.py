"""Runs one workload on a sandbox and measures it from outside, through the API."""

import asyncio
import json
import os
import re
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mean

import uvloop

from benchmarks.workloads import stored
from priority_operator.client.api import Api
from priority_operator.client.credentials import Credentials
from priority_operator.client.reflector import Reflector
from priority_operator.model.store import Store
from priority_operator.model.view import PODS, reader
from priority_operator.model.wire import Named, Wire
from priority_operator.sandbox import objects
from priority_operator.sandbox.control_plane import Options, Sandbox
from priority_operator.sandbox.install import Replica, install

GIVE_UP_AFTER = 240  # seconds for all pods of one run to be bound
_SENDERS = 16  # pods of a burst that are being created at once
_STALL = 2.5  # seconds with no pod bound, after which the scheduler is nudged
_TIMED_PODS = 9  # of pods that come one by one; an odd number, for the median
_REST = 1.1  # seconds between timed pods, so that each finds the cluster at rest, with nothing cached
_CALM_CORES = 0.2  # all processes together use less than this once start-up is over
_CALM_SECONDS = 0.5


class _Spec(Wire, frozen=True):
    node_name: str = ""


class _Pod(Named, frozen=True):
    spec: _Spec = _Spec()


@contextmanager
def loaded(workload, extra=(), **options):
    with Sandbox(
        Options(controllers=workload.controllers, stop_seconds=3 if workload.hard else 0, **options)
    ) as sandbox:
        sandbox.start(stored((*workload.manifests(), *extra)))
        sandbox.processes.wait_until("apiserver", lambda: _pdbs_are_counted(sandbox))
        yield sandbox


def _pdbs_are_counted(sandbox):
    pdbs = json.loads(sandbox.kubectl("get", "--raw", "/apis/policy/v1/poddisruptionbudgets"))["items"]
    return all(each["status"]["disruptionsAllowed"] for each in pdbs)


def start_operator(sandbox):
    install(sandbox)
    operator = Replica(sandbox)
    operator.start()
    operator.wait_until_leading()
    return operator


def await_calm(sandbox):
    """Start-up work must not run into a measurement."""
    while True:
        before = sum(map(cpu_seconds, sandbox.processes.running.values()))
        time.sleep(_CALM_SECONDS)
        if sum(map(cpu_seconds, sandbox.processes.running.values())) - before < _CALM_CORES * _CALM_SECONDS:
            return


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(process):
    return peak_mib_of(process.pid)


def peak_mib_of(pid):
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) / 1024 if peak else 0  # a process that has ended shows none


def api_calls(sandbox):
    """Requests so far by all clients, by verb and resource, without watches."""
    calls = Counter()
    pattern = (
        r'^apiserver_request_total\{.*resource="(.*?)",scope=.*subresource="(.*?)",verb="(.*?)".*\} (\S+)'
    )
    for resource, part, verb, count in re.findall(pattern, sandbox.kubectl("get", "--raw", "/metrics"), re.M):
        if resource and verb != "WATCH":
            calls[f"{verb} {resource}/{part}".rstrip("/")] += float(count)
    return calls


def send(sandbox, workload, class_name, indexes, one_by_one, nudges=True):
    return uvloop.run(_send(sandbox, workload, class_name, indexes, one_by_one, nudges))


async def _send(sandbox, workload, class_name, indexes, one_by_one, nudges):
    pods = {
        f"{class_name}-{index}": workload.urgent_pod(f"{class_name}-{index}", class_name, index)
        for index in indexes
    }
    bound = {name: asyncio.Future() for name in pods}
    victims, waits, senders = set(), [], asyncio.Semaphore(1 if one_by_one else _SENDERS)
    stalls, longest_graces = 0, []

    async with Api(Credentials(str(sandbox.kubeconfig))) as api:
        reflector = Reflector(api, Store(PODS, reader(_Pod)))
        reflector.version = (await api.get(PODS.path("urgent")))["metadata"]["resourceVersion"]

        def seen(old, pod):
            if pod and pod.name.startswith("pod-") and pod.metadata.deletion_timestamp:
                index = int(pod.name.removeprefix("pod-"))
                if index not in victims and (again := workload.replacement(index)):
                    helpers.append(
                        asyncio.create_task(api.send("POST", PODS.path(pod.metadata.namespace), again))
                    )
                victims.add(index)
            elif pod and pod.name in bound and pod.spec.node_name and not bound[pod.name].done():
                bound[pod.name].set_result(time.monotonic())

        reflector.store.observers.append(seen)

        async def create(name):
            async with senders:
                sent, earlier = time.monotonic(), set(victims) if workload.graces else None
                await api.send("POST", PODS.path("urgent"), pods[name])
                if one_by_one:
                    wait = await asyncio.shield(bound[name]) - sent
                    if workload.graces:
                        own = (workload.graces[workload.pods[each].app] for each in victims - earlier)
                        longest_graces.append(max(own, default=0))
                    if len(waits) < _TIMED_PODS:
                        waits.append(wait)
                        await asyncio.sleep(_REST)
            await asyncio.shield(bound[name])

        async def nudge():
            """kube-scheduler 1.34 can miss that its victims are gone, until another pod is deleted."""
            nonlocal stalls
            while nudges:
                progress = sum(each.done() for each in bound.values())
                await asyncio.sleep(_STALL + sandbox.options.stop_seconds)
                if progress == sum(each.done() for each in bound.values()):
                    stalls += 1
                    await api.send("POST", PODS.path("urgent"), objects.pod("nudge", cpu=0, on="node-0"))
                    await api.send("DELETE", PODS.path("urgent", "nudge"), {"gracePeriodSeconds": 0})

        helpers, started = (
            [asyncio.create_task(reflector.run()), asyncio.create_task(nudge())],
            time.monotonic(),
        )
        timeout = GIVE_UP_AFTER + 2 * len(pods) * one_by_one
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*map(create, pods)), timeout)
        for helper in helpers:
            helper.cancel()

    times = [each.result() for each in bound.values() if each.done()]
    left = Counter(pod.app for index, pod in enumerate(workload.pods) if index not in victims)
    return ({"mean_wait_s": mean(longest_graces)} if longest_graces else {}) | {
        "seconds": sorted(waits)[len(waits) // 2] if one_by_one else max(times, default=started) - started,
        "bound": len(times),
        "stalls": stalls,
        "victims": len(victims),
        "lost_work": workload.lost_work(victims),
        "pdbs_broken": sum(left[app] < count for app, count in workload.min_available().items()),
    }


def replacements_running(sandbox):
    pods = json.loads(sandbox.kubectl("get", "--raw", "/api/v1/pods?fieldSelector=spec.nodeName!="))["items"]
    return sum("generateName" in each["metadata"] for each in pods)


def webhook_calls(sandbox):
    pattern = r'^apiserver_admission_webhook_request_total\{.*name="default-class.*\} (\S+)'
    return sum(map(float, re.findall(pattern, sandbox.kubectl("get", "--raw", "/metrics"), re.M)))


def timed(action):
    started = time.monotonic()
    action()
    return time.monotonic() - started
