"""How fast the pod webhook answers: asked directly, and as a part of creating a pod."""

import asyncio
import multiprocessing
import time
from contextlib import contextmanager

import aiohttp
import numpy as np
import uvloop

from benchmarks import harness, workloads
from priority_operator.client.api import Api
from priority_operator.client.credentials import Credentials
from priority_operator.model.view import PODS
from priority_operator.sandbox import objects

RATE = 200
_SECONDS = 5
_PROBES_PER_SECOND = 20


def default_class_for(sandbox, namespace):
    selector = {"matchLabels": {"kubernetes.io/metadata.name": namespace}}
    sandbox.apply([objects.priority_policy("default", namespaceSelector=selector, defaultClass="p100")])
    sandbox.kubectl("wait", "--for=condition=Ready", "prioritypolicy/default")


@contextmanager
def probed(operator, result):
    """Asks the webhook at a steady pace from another process, and leaves its p99 in `result`."""
    ours, theirs = multiprocessing.Pipe()
    prober = multiprocessing.Process(target=lambda: theirs.send(uvloop.run(_probe(operator.address, theirs))))
    prober.start()
    yield
    ours.send("stop")
    result["webhook_p99_ms"] = 1000 * float(np.percentile(ours.recv(), 99))
    prober.join()


async def _probe(address, pipe):
    pod = objects.pod("probe", namespace="team-0")
    request = {"uid": "1", "operation": "CREATE", "userInfo": {}, "object": pod}
    review = {"request": request | {"resource": {"group": "", "version": "v1", "resource": "pods"}}}
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=False)) as session:

        async def ask():
            started = time.monotonic()
            async with session.post(f"https://{address}:9443/default-class", json=review) as response:
                assert (await response.json())["response"]["allowed"]
            return time.monotonic() - started

        await ask()  # the API server keeps its connections open too
        asked = []
        while not pipe.poll():
            asked.append(asyncio.create_task(ask()))
            await asyncio.sleep(1 / _PROBES_PER_SECOND)
        return await asyncio.gather(*asked)


def added_latency(seed):
    """Creates pods at a steady rate, first with no operator installed. Nothing else acts on these pods."""
    with harness.loaded(workloads.services(seed, nodes=10, urgent=0)) as sandbox:
        for name in ("scheduler", "kubelets"):
            sandbox.processes.kill(name)

        def create(namespace):
            harness.await_calm(sandbox)
            return 1000 * np.percentile(uvloop.run(_create_pods(sandbox, namespace)), (50, 99))

        create("team-3")  # warms the API server
        times = {"without the operator": create("team-2")}
        harness.start_operator(sandbox)
        default_class_for(sandbox, "team-0")
        times |= {"no defaultClass": create("team-1"), "defaultClass": create("team-0")}
        calls = harness.webhook_calls(sandbox)
        assert calls == RATE * _SECONDS, (
            "only pods in the namespace with a default class may reach the webhook"
        )
    return {name: {"median_ms": median, "p99_ms": p99} for name, (median, p99) in times.items()}


async def _create_pods(sandbox, namespace):
    async with Api(Credentials(str(sandbox.kubeconfig))) as api:
        await asyncio.gather(*(api.get("/version") for _ in range(8)))

        async def create(index):
            await asyncio.sleep(index / RATE)
            started = time.monotonic()
            await api.send("POST", PODS.path(namespace), objects.pod(f"new-{index}"))
            return time.monotonic() - started

        return await asyncio.gather(*map(create, range(RATE * _SECONDS)))
