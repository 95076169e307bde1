"""Large pods on a cluster with scattered free room, under the real controllers, beside stock preemption."""

import asyncio
import random
import time
from dataclasses import replace

import numpy as np
import uvloop

from benchmarks import harness, scattered
from benchmarks.disruption import Disruption, SeenPod
from benchmarks.fewest_moves import most_nodes_by_fewest_moves
from priority_operator.client.api import Api
from priority_operator.client.credentials import Credentials
from priority_operator.client.reflector import Reflector
from priority_operator.model.store import Store
from priority_operator.model.view import PODS, reader

# Seconds.
_BETWEEN_ARRIVALS = 1.0  # on average
_QUIET = 40  # with no pod changed, after which no more will be; the slowest start-up is shorter
_GIVE_UP_AFTER = 420


def fragmented(seed, **size):
    workload, rng = scattered.fragmented(seed, **size), random.Random(seed)
    return _compare(workload, [rng.expovariate(1 / _BETWEEN_ARRIVALS) for _ in workload.urgent])


def defragment(seed, **size):
    workload = scattered.gpu_equals(seed, **size)
    started, moves = optimum_of(workload)
    return _compare(workload, [0] * len(workload.urgent)) | {"optimum": {"started": started, "moves": moves}}


def optimum_of(workload):
    """GPUs run out before CPUs and memory do, so only they count."""
    nodes = [[] for _ in workload.nodes]
    for pod in workload.pods:
        nodes[pod.node].append(pod.shape.gpu)
    return most_nodes_by_fewest_moves(nodes, scattered.GPUS_PER_NODE, len(workload.urgent))


def _compare(workload, pauses):
    return {
        side: _run(replace(workload, managed=side == "operator"), pauses)
        for side in ("scheduler", "operator")
    }


def _run(workload, pauses):
    with harness.loaded(workload) as sandbox:
        operator = harness.start_operator(sandbox) if workload.managed else None
        if operator:
            sandbox.apply([workload.eviction_policy()])
        harness.await_calm(sandbox)
        used = harness.cpu_seconds(operator.process) if operator else 0
        result = uvloop.run(_play(sandbox, workload, pauses))
        if operator:
            result["operator_cpu_s"] = harness.cpu_seconds(operator.process) - used
            assert "Traceback" not in operator.log, operator.log
        return result


async def _play(sandbox, workload, pauses):
    async with Api(Credentials(str(sandbox.kubeconfig))) as api:
        reflector = Reflector(api, pods := Store(PODS, reader(SeenPod)))
        await reflector.list()
        assert len(pods) == len(workload.pods), "the controllers did not take the cluster as it was"
        began = changed = time.time()
        disruption, sent, waits = Disruption(workload, pods.values(), began), {}, {}

        def seen(old, new):
            nonlocal changed
            changed = time.time()
            disruption.follow(old, new, changed)
            if new and new.name in sent and new.spec.node_name:
                waits.setdefault(new.name, changed - sent[new.name])

        pods.observers.append(seen)
        watching, due = asyncio.create_task(reflector.run()), began
        for pod, pause in zip(workload.urgent_pods(), pauses, strict=True):
            await asyncio.sleep((due := due + pause) - time.time())
            sent[pod["metadata"]["name"]] = time.time()
            await api.send("POST", PODS.path("urgent"), pod)
        while time.time() < min(changed + _QUIET, began + _GIVE_UP_AFTER):
            await asyncio.sleep(1)
            if len(waits) == len(sent) and all(each.serves and not each.detached for each in pods.values()):
                break
        assert not watching.done(), watching.exception()
        watching.cancel()

    # Of the pods that started.
    times = list(waits.values()) or [0]
    residents = [each for each in pods.values() if each.name not in sent and each.stays]
    return disruption.figures(time.time()) | {
        "urgent": len(sent),
        "started": len(waits),
        "mean_wait_s": float(np.mean(times)),
        "p95_wait_s": float(np.percentile(times, 95)),
        "left_pending": sum(not each.spec.node_name for each in residents),
        "left_detached": sum(each.detached for each in residents),
    }
