"""Urgent pods that claim GPUs, on nodes whose GPUs are all claimed. Stock preemption binds none of them."""

import gc
import json
import random
import time
from dataclasses import dataclass, field
from statistics import median

import msgspec

from benchmarks import harness
from benchmarks.workloads import Running, Shape, Workload, identified
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox import devices, objects
from priority_operator.selector_process.blocking import BlockingEvaluator

_PER_NODE = 8  # GPUs
_WAITING = 100  # lower pods that would take any GPU as soon as it is freed
_SMALL = Shape(1000, 1024)
_BIG_GPUS = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('40Gi')) >= 0"


@dataclass
class Claimed(Workload):
    held: list[list[int]] = field(default_factory=list)  # each pod's GPUs
    stops: list[float] = field(default_factory=list)
    wanted: list[int] = field(default_factory=list)
    controllers = "resource-claim-controller"

    def lost_work(self, victims):
        return sum(len(self.held[each]) / _PER_NODE * self.pods[each].age / 3600 for each in victims)

    def urgent_pod(self, name, class_name, index):
        pod = super().urgent_pod(name, class_name, index)
        pod["spec"] |= devices.from_template(f"gpus-{self.wanted[index]}")
        return pod

    def replacement(self, index):
        return self.lower_pod(f"again-{index}", len(self.held[index]))

    def lower_pod(self, name, count):
        return objects.pod(name, "managed-100", **devices.from_template(f"gpus-{count}"))

    def manifests(self):
        for folder, manifest in super().manifests():
            name = manifest["metadata"]["name"]
            if folder == "pods":
                index = int(name.removeprefix("pod-"))
                manifest["spec"] |= devices.from_template(f"gpus-{len(self.held[index])}")
                manifest["metadata"]["annotations"] = {objects.STOP_SECONDS: str(self.stops[index])}
                yield "resourceclaims", devices.made_for(identified(manifest), self.held[index])
            elif folder == "minions":
                yield "resourceslices", devices.resource_slice(name, _PER_NODE)
            for count in range(1, _PER_NODE + 1) if folder == "namespaces" else ():
                spec = devices.claim_spec(devices.asking(count, _BIG_GPUS))
                yield "resourceclaimtemplates", devices.claim_template(f"gpus-{count}", spec, name)
            yield folder, manifest
        yield "deviceclasses", devices.device_class()
        yield "priorityclasses", objects.priority_class("managed-100", 100, managed=True)


def claimed(seed, nodes, urgent=100):
    rng = random.Random(seed)
    workload = Claimed([Shape(64_000, 512 * 1024)] * nodes, [], [_SMALL] * urgent)
    for node in range(nodes):
        free = rng.sample(range(_PER_NODE), _PER_NODE)
        while free:
            workload.held.append([free.pop() for _ in range(min(len(free), rng.choice((1, 1, 1, 2, 4))))])
            workload.stops.append(round(rng.uniform(0.5, 6), 1))
            workload.pods.append(
                Running(_SMALL, 100, 60 + rng.expovariate(1 / 14_400), rng.randrange(200), node)
            )
    workload.wanted = [rng.randint(1, _PER_NODE) for _ in range(urgent)]
    return workload


def burst(seed):
    workload = claimed(seed, nodes=200)
    with harness.loaded(workload) as sandbox:
        operator = harness.start_operator(sandbox)
        waiting = [workload.lower_pod(f"waiting-{index}", 1 + index % 2) for index in range(_WAITING)]
        sandbox.apply([each | {"metadata": each["metadata"] | {"namespace": "team-0"}} for each in waiting])
        harness.await_calm(sandbox)
        result = harness.send(sandbox, workload, "managed", range(len(workload.urgent)), False, nudges=False)
        time.sleep(3)  # records are closed a moment after the bindings
        records = json.loads(sandbox.kubectl("get", "preemptions", "--output=json"))["items"]
        assert "Traceback" not in operator.log, operator.log
    in_vain = [each for each in records if each["status"].get("outcome") not in ("Bound", "BoundElsewhere")]
    elsewhere = [each for each in records if each["status"].get("outcome") == "BoundElsewhere"]
    result["bound_elsewhere_percent"] = _percent(elsewhere, result["victims"])
    result["in_vain_percent"] = _percent(in_vain, result["victims"])
    return {
        "operator": {
            name: result[name]
            for name in ("seconds", "bound", "victims", "in_vain_percent", "bound_elsewhere_percent")
        }
    }


def _percent(records, victims):
    return 100 * sum(len(each["status"].get("evicted", ())) for each in records) / victims


def decisions(seed):
    """Each on a fresh draft, as after any change. The first also evaluates the selectors."""
    workload, cluster, times = claimed(seed, nodes=1000, urgent=40), Cluster(), []
    cluster.devices.selections.evaluator = BlockingEvaluator()
    urgent = [
        workload.urgent_pod(f"urgent-{index}", "managed", index) for index in range(len(workload.urgent))
    ]
    for pod in urgent:
        pod["spec"] |= {"priority": 100_000, "preemptionPolicy": "Never"}
    for manifest in (*(each for _, each in workload.manifests()), *urgent):
        store = cluster.stores[manifest["kind"]]
        store.put(store.read(msgspec.json.encode(identified(manifest))))
    gc.freeze()  # as the operator does once it is ready
    for index in range(len(urgent)):
        started = time.perf_counter()
        plan = decide_for(
            Draft(cluster, time.time()), cluster.pods[f"urgent/urgent-{index}"], as_if_adopted=True
        )
        times.append(1000 * (time.perf_counter() - started))
        assert plan.victims
    return {
        "operator": {"median_ms": median(times), "first_ms": times[0], "slowest_other_ms": max(times[1:])}
    }
