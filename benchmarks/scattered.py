"""Seeded clusters whose free room is scattered, because their pods are spread as the scheduler does it."""

import random
from collections import Counter
from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

import numpy as np

from benchmarks.workloads import IGNORE_DISRUPTIONS, URGENT, Running, Shape, Workload, timestamp
from priority_operator.model.deployments import HASH_LABEL
from priority_operator.sandbox import objects

GPUS_PER_NODE = 8
_HASH = "5d8f7c9b64"  # of every pod template: a Deployment finds its ReplicaSet by the template itself
_REVISION = {"deployment.kubernetes.io/revision": "1"}


class App(NamedTuple):
    kind: str  # Deployment or Job
    shape: Shape
    priority: int
    # Seconds.
    age: float
    start_up: int
    stop: int


@dataclass
class Scattered(Workload):
    """Its owners are whole and at rest, so the real controllers take them over and change nothing."""

    apps: list[App] = field(default_factory=list)
    policy: dict = field(default_factory=dict)  # the spec of the one EvictionPolicy
    managed: bool = True  # all classes, or none
    controllers = "deployment,replicaset,job"

    @property
    def replicas(self):
        return Counter(pod.app for pod in self.pods)

    def eviction_policy(self):
        return objects.eviction_policy("moves", namespaceSelector={}, **self.policy)

    def urgent_pods(self):
        pods = [self.urgent_pod(f"urgent-{each}", f"p{URGENT}", each) for each in range(len(self.urgent))]
        for pod in pods:
            pod["spec"] |= self._admitted(URGENT)
        return pods

    def _admitted(self, priority):
        return {"priority": priority, "preemptionPolicy": "Never" if self.managed else "PreemptLowerPriority"}

    def manifests(self):
        yield from (each for each in super().manifests() if each[0] != "priorityclasses")
        for priority in {URGENT, *(app.priority for app in self.apps)}:
            yield "priorityclasses", objects.priority_class(f"p{priority}", priority, self.managed)

    def _template(self, number):
        app, name = self.apps[number], f"app-{number}"
        return objects.pod(
            name,
            f"p{app.priority}",
            f"{app.shape.cpu}m",
            namespace=f"team-{number % 20}",
            labels={"app": name},
            annotations={objects.STARTUP_SECONDS: str(app.start_up), objects.STOP_SECONDS: str(app.stop)},
            requests=app.shape.quantities(),
        )

    def running_pod(self, index, pod):
        app, manifest = self.apps[pod.app], self._template(pod.app)
        metadata, name, started = manifest["metadata"], f"app-{pod.app}", self.born - pod.age
        metadata |= {"name": f"pod-{index}", "creationTimestamp": timestamp(started)}
        manifest["spec"] |= {"nodeName": f"node-{pod.node}", **self._admitted(app.priority)}
        if app.kind == "Deployment":
            metadata["labels"][HASH_LABEL] = _HASH
            metadata["generateName"] = f"{name}-{_HASH}-"
            metadata |= _owned_by("apps/v1", "ReplicaSet", f"{name}-{_HASH}")
        else:
            metadata |= _owned_by("batch/v1", "Job", name)
            metadata["finalizers"] = ["batch.kubernetes.io/job-tracking"]
            manifest["spec"]["restartPolicy"] = "Never"
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(started + app.start_up)}
        status = {"phase": "Running", "startTime": timestamp(started), "conditions": [ready]}
        return manifest | {"status": status}

    def owners(self):
        for number, replicas in self.replicas.items():
            app, template = self.apps[number], self._template(number)
            make = _rolled_out if app.kind == "Deployment" else _running_job
            for folder, owner in make(template, replicas, timestamp(self.born - app.age)):
                owner["metadata"]["uid"] = owner["metadata"]["name"]
                yield folder, owner


def _owned_by(version, kind, name):
    owner = {"apiVersion": version, "kind": kind, "name": name, "uid": name, "controller": True}
    return {"ownerReferences": [owner]}


def _rolled_out(template, replicas, since):
    name = template["metadata"]["name"]
    status = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), replicas)
    status["observedGeneration"] = 1
    times = {"lastUpdateTime": since, "lastTransitionTime": since}
    conditions = [
        {"type": kind, "status": "True", "reason": reason, "message": message, **times}
        for kind, reason, message in (
            ("Available", "MinimumReplicasAvailable", "Deployment has minimum availability."),
            ("Progressing", "NewReplicaSetAvailable", "The ReplicaSet has successfully progressed."),
        )
    ]
    deployment = objects.workload("Deployment", template, replicas)
    deployment["metadata"]["annotations"] = _REVISION
    deployment["status"] = status | {"updatedReplicas": replicas, "conditions": conditions}
    yield "deployments", deployment

    labels = {"app": name, HASH_LABEL: _HASH}
    template["metadata"] |= {"name": f"{name}-{_HASH}", "labels": labels}
    replica_set = objects.workload("ReplicaSet", template, replicas)
    sizes = {
        "deployment.kubernetes.io/desired-replicas": str(replicas),
        "deployment.kubernetes.io/max-replicas": str(replicas + ceil(replicas / 4)),
    }
    replica_set["metadata"] |= {"labels": labels, "annotations": _REVISION | sizes}
    replica_set["metadata"] |= _owned_by("apps/v1", "Deployment", name)
    yield "replicasets", replica_set | {"status": status | {"fullyLabeledReplicas": replicas}}


def _running_job(template, replicas, since):
    job = objects.job(
        template,
        parallelism=replicas,
        podFailurePolicy=IGNORE_DISRUPTIONS,
        manualSelector=True,
        selector={"matchLabels": template["metadata"]["labels"]},
    )
    status = {"active": replicas, "ready": replicas, "terminating": 0, "uncountedTerminatedPods": {}}
    yield "jobs", job | {"status": status | {"startTime": since}}


def _spread(rng, nodes, resource, share, draw):
    """Apps are drawn and their pods placed in a random order, until this share of a resource is requested.

    The scheduler's two default scores, for free room and for balance, add up to a simple rule: a pod goes
    where the larger of the shares of CPU and of memory is then the least.
    """
    apps, pods, size, free = [], [], np.array(nodes[0]), np.array(nodes)
    missing = share * sum(getattr(each, resource) for each in nodes)
    while missing > 0:
        batch, asked = [], 0
        while asked < missing:
            apps.append(app := draw())
            # As many have 1 to 4 replicas as have 5 to 20.
            replicas = rng.choice((rng.randint(1, 4), rng.randint(5, 20)))
            batch += [Running(app.shape, app.priority, app.age, len(apps) - 1)] * replicas
            asked += replicas * getattr(app.shape, resource)
        rng.shuffle(batch)
        for pod in batch:
            left = free - pod.shape
            scores = np.where((left >= 0).all(axis=1), (left[:, :2] / size[:2]).min(axis=1), -1)
            if missing > 0 and scores.max() >= 0:
                node = int(rng.choice(np.flatnonzero(scores == scores.max())))
                free[node] = left[node]
                missing -= getattr(pod.shape, resource)
                pods.append(pod._replace(node=node))
    return apps, pods


def _app(rng, kind, shape, priority):
    age = 60 + rng.expovariate(1 / (4 * 3600))
    return App(kind, shape, priority, age, start_up=rng.randint(5, 30), stop=rng.randint(2, 10))


def fragmented(seed, nodes=300, requested=0.85, more=0.1):
    """Pods as in `services`, 60% of them in Deployments. Urgent ones ask for `more` of all the CPUs."""
    rng, machines = random.Random(seed), [Shape(16_000, 64 * 1024)] * nodes

    def draw():
        cpu = rng.choice((100, 100, 250, 250, 500, 500, 1000, 2000))
        shape = Shape(cpu, cpu * rng.choice((1, 2, 4, 8)) * 1024 // 1000)
        return _app(rng, "Deployment" if rng.random() < 0.6 else "Job", shape, rng.choice((100, 1000)))

    apps, pods = _spread(rng, machines, "cpu", requested, draw)
    urgent = []
    while sum(each.cpu for each in urgent) < more * nodes * machines[0].cpu:
        cpus = rng.randint(4, 8)
        urgent.append(Shape(1000 * cpus, 2048 * cpus))
    return Scattered(machines, pods, urgent, apps=apps, policy={"asPreemptor": {"moves": "First"}})


def gpu_equals(seed, nodes=50):
    """Deployments use 80% of the GPUs. Whole-node pods of their own class ask for more than the rest."""
    rng = random.Random(seed)

    def shape(gpus):
        return Shape(8000 * gpus, 64 * 1024 * gpus, gpus)

    def draw():
        return _app(rng, "Deployment", shape(rng.choice((1, 1, 1, 2, 4))), URGENT)

    machines = [Shape(96_000, 768 * 1024, GPUS_PER_NODE)] * nodes
    apps, pods = _spread(rng, machines, "gpu", 0.8, draw)
    urgent = [shape(GPUS_PER_NODE)] * ceil(nodes / 4)
    return Scattered(machines, pods, urgent, apps=apps, policy={"asVictim": {"movable": True}})
