"""What the operator costs while it has nothing to evict, how fast a standby takes over, and its memory."""

import asyncio
import os
import re
import time
from pathlib import Path

import msgspec
import uvloop

from benchmarks import harness, workloads
from priority_operator.client.api import Api
from priority_operator.client.credentials import Credentials
from priority_operator.client.reflector import Reflector
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.loop import PreemptionLoop
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.reporting.scheduler_watch import SchedulerWatch
from priority_operator.execution.queue import RECENT_FOR
from priority_operator.model.view import NODES, PODS, SCHEDULER_NAMES
from priority_operator.policy.ledger import RETENTION_COUNT
from priority_operator.policy.record import PREEMPTIONS
from priority_operator.sandbox import objects
from priority_operator.sandbox.install import Replica

HOPELESS, SHAPES = 5000, 1000
CHURN_PER_SECOND = 10  # each pod is created, started, deleted and removed
_SECONDS = 20

PREEMPTIONS_IN_ALL = int(os.environ.get("PREEMPTIONS", 3 * RETENTION_COUNT))
# Slow enough that the five minutes of records which the default budget needs are within RETENTION_COUNT.
_PREEMPTIONS_PER_SECOND = 15
_CHURNING_NODES, _SAMPLES = 10, 10


def replay(seed):
    """Feeds recorded watch events to a leader's view. Each pod is added, changed twice and deleted."""
    return {
        name: {"events_per_second": uvloop.run(_replay(seed, hard))}
        for name, hard in (("0.7 kB pods", False), ("6 kB pods", True))
    }


async def _replay(seed, hard):
    pods = [
        workloads.identified(each)
        for kind, each in workloads.services(seed, hard=hard).manifests()
        if kind == "pods"
    ]
    stopping = [
        pod | {"metadata": pod["metadata"] | {"deletionTimestamp": workloads.timestamp(time.time())}}
        for pod in pods
    ]
    starting = [pod | {"status": {"phase": "Pending"}} for pod in pods]
    steps = (("ADDED", starting), ("MODIFIED", pods), ("MODIFIED", stopping), ("DELETED", stopping))
    lines = [msgspec.json.encode({"type": change, "object": pod}) for change, group in steps for pod in group]
    chunks = [b"\n".join(lines[start : start + 10]) for start in range(0, len(lines), 10)]
    context = Context(None, "priority-operator", SCHEDULER_NAMES)
    async with asyncio.TaskGroup() as tasks:
        recorder = Recorder(context)
        for leader in (PreemptionLoop(context, recorder, tasks), SchedulerWatch(context, recorder)):
            tasks.create_task(leader.run())
        await asyncio.sleep(0)
        reflector = Reflector(None, context.cluster.pods)
        seconds = harness.timed(lambda: list(map(reflector.absorb, chunks)))
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
    return len(lines) / seconds


def idle(seed):
    workload = workloads.services(seed, nodes=1000, urgent=0)
    with harness.loaded(workload, extra=map(_hopeless, range(HOPELESS))) as sandbox:
        sandbox.processes.kill(
            "scheduler"
        )  # retrying the hopeless pods would take a core from the measurement
        operator = harness.start_operator(sandbox)
        waiting = f'waiting_pods{{reason="Insufficient"}} {HOPELESS}'
        sandbox.processes.wait_until("operator", lambda: waiting in operator.fetch("/metrics"))
        uvloop.run(_churn(sandbox, "warm-up", RECENT_FOR + 5))
        before = harness.cpu_seconds(operator.process)
        seconds = harness.timed(lambda: uvloop.run(_churn(sandbox, "churn", _SECONDS)))
        return {
            "operator": {
                "percent_of_a_core": 100 * (harness.cpu_seconds(operator.process) - before) / seconds
            }
        }


def _hopeless(index):
    cpu = f"{16_001 + index % SHAPES}m"
    pod = objects.pod(
        f"hopeless-{index}",
        "managed",
        cpu,
        namespace="urgent",
        priority=workloads.URGENT,
        preemptionPolicy="Never",
    )
    verdict = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "Insufficient cpu",
    }
    return "pods", pod | {"status": {"phase": "Pending", "conditions": [verdict]}}


async def _churn(sandbox, prefix, seconds):
    async with Api(Credentials(str(sandbox.kubeconfig))) as api:

        async def come_and_go(index):
            await asyncio.sleep(index / CHURN_PER_SECOND)
            await api.send(
                "POST", PODS.path("team-0"), objects.pod(f"{prefix}-{index}", "p100", "10m", f"node-{index}")
            )
            await asyncio.sleep(0.5)
            await api.send("DELETE", PODS.path("team-0", f"{prefix}-{index}"))

        await asyncio.gather(*map(come_and_go, range(round(seconds * CHURN_PER_SECOND))))


def failover(seed):
    with harness.loaded(workloads.services(seed, urgent=0)) as sandbox:
        leader = harness.start_operator(sandbox)
        standby = Replica(sandbox, "standby", listen="127.0.0.1")
        standby.start()
        clean = harness.timed(lambda: (leader.process.terminate(), standby.wait_until_leading()))
        leader.process.wait()
        leader.start()
        crash = harness.timed(lambda: (standby.process.kill(), leader.wait_until_leading()))
    return {"clean stop": {"seconds": clean}, "crash": {"seconds": crash}}


def memory(seed):
    """Resident memory at intervals, while preemptions go on far past the number of records that is kept."""
    with harness.loaded(workloads.services(seed, nodes=50, urgent=0), scheduler_qps=5000) as sandbox:
        operator = harness.start_operator(sandbox)
        return uvloop.run(_preempt_on_and_on(sandbox, operator.process.pid))


async def _preempt_on_and_on(sandbox, pid):
    samples, step, started = {}, PREEMPTIONS_IN_ALL // _SAMPLES, time.monotonic()
    async with Api(Credentials(str(sandbox.kubeconfig))) as api:

        async def keep_preempting(node, numbers):
            for number in numbers:
                await asyncio.sleep(started + number / _PREEMPTIONS_PER_SECOND - time.monotonic())
                await _preempt_once(api, node, number)

        nodes = [f"churning-{index}" for index in range(_CHURNING_NODES)]
        for node in nodes:
            await api.send("POST", NODES.path(), objects.node(node, 1))
        for done in range(step, PREEMPTIONS_IN_ALL + 1, step):
            numbers = iter(range(done - step, done))
            await asyncio.gather(*(keep_preempting(node, numbers) for node in nodes))
            samples[f"after {done:,} preemptions"] = sample = {
                "minutes": (time.monotonic() - started) / 60,
                "records": len(await api.items(PREEMPTIONS.path())),
                "resident_mib": _resident_mib(pid),
            }
            print(done, sample, flush=True)
    return samples


def _resident_mib(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


async def _preempt_once(api, node, number):
    """Each pod has a name and labels of its own, so that whatever is kept for one adds up."""
    namespace, low, urgent = f"team-{number % 20}", f"low-{number}", f"urgent-{number}"
    pinned = {"nodeSelector": {workloads.HOSTNAME: node}, "labels": {"app": urgent}}
    await api.send("POST", PODS.path(namespace), objects.pod(low, "p100", 1, node, labels={"app": low}))
    await api.send("POST", PODS.path(namespace), objects.pod(urgent, "managed", 1, **pinned))
    async with asyncio.timeout(harness.GIVE_UP_AFTER):
        while not (await api.get(PODS.path(namespace, urgent)))["spec"].get("nodeName"):
            await asyncio.sleep(0.1)
    await api.send("DELETE", PODS.path(namespace, urgent), {"gracePeriodSeconds": 0})
