"""Seeded full clusters, and the urgent pods that are sent to them."""

import csv
import random
import time
import uuid
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
import numpy as np

from benchmarks.bulk import bulked_up
from priority_operator.sandbox import objects

GPU = "example.com/gpu"
URGENT = 100_000
DAY = 86_400
ZONE, HOSTNAME = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
IGNORE_DISRUPTIONS = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}
_FAILED_DRAWS = 60


class Shape(NamedTuple):
    """Thousandths of a CPU, MiB, and thousandths of a GPU."""

    cpu: int
    memory: int
    gpu: int = 0

    def quantities(self):
        return {"memory": f"{self.memory}Mi", **({GPU: str(self.gpu)} if self.gpu else {})}


class Running(NamedTuple):
    shape: Shape
    priority: int
    age: float
    app: int
    node: int = 0


@dataclass
class Workload:
    nodes: list[Shape]
    pods: list[Running]
    urgent: list[Shape]
    hard: bool = False
    pdbs: bool = False
    own_labels: bool = False  # as the pods of StatefulSets and indexed Jobs have
    stateless: bool = False  # the real ReplicaSet controller owns the pods, and not Jobs
    graces: list[int] = field(default_factory=list)  # by app; victims stop at once all the same
    born: float = field(default_factory=time.time)

    @property
    def controllers(self):
        return "disruption" if self.pdbs else "replicaset" if self.stateless else ""

    def lost_work(self, victims):
        """In node-hours. Each resource is a share of the average node that has any."""
        mean = np.sum(self.nodes, axis=0) / np.maximum(1, np.count_nonzero(self.nodes, axis=0))
        pods = [] if self.stateless else [self.pods[index] for index in victims]
        return float(sum(np.max(pod.shape / np.maximum(mean, 1)) * pod.age / 3600 for pod in pods))

    def replacement(self, index):
        """What the benchmark creates for a victim, in place of a controller that the sandbox lacks."""
        return

    def min_available(self):
        """Per app: each PDB allows a tenth of its pods to go, and at least one."""
        sizes = np.bincount([pod.app for pod in self.pods]) if self.pdbs else []
        return {app: int(size - max(1, size // 10)) for app, size in enumerate(sizes) if size and app % 5}

    def urgent_pod(self, name, class_name, index):
        shape, app = self.urgent[index], f"urgent-{index % 15}"
        pod = objects.pod(name, class_name, f"{shape.cpu}m", namespace="urgent", requests=shape.quantities())
        if self.hard:
            pod["metadata"]["labels"] = {"app": app}
            pod["spec"] |= _placement(app, index % 15)
        return bulked_up(pod) if self.hard else pod

    def manifests(self):
        """Everything as the API server would have stored it."""
        self.born = time.time()
        for name in ("urgent", *(f"team-{index}" for index in range(20))):
            yield "namespaces", objects.namespace(name) | {"status": {"phase": "Active"}}
        for name, value in (("p100", 100), ("p1000", 1000), ("stock", URGENT), ("managed", URGENT)):
            yield "priorityclasses", objects.priority_class(name, value, managed=name == "managed")
        for index, shape in enumerate(self.nodes):
            yield (
                "minions",
                objects.node(f"node-{index}", f"{shape.cpu}m", {ZONE: f"z{index % 3}"}, shape.quantities()),
            )
        for index, pod in enumerate(self.pods):
            yield "pods", self.running_pod(index, pod)
        yield from self.owners()
        for app, count in self.min_available().items():
            pdb = objects.pdb(f"app-{app}", {"app": f"app-{app}"}, f"team-{app % 20}", minAvailable=count)
            yield "poddisruptionbudgets", pdb

    def owners(self):
        """The Jobs restart a pod that is disrupted, which loses that pod's work alone."""
        sizes = Counter(pod.app for pod in self.pods)
        for app, pod in {pod.app: pod for pod in self.pods}.items():
            template = self.running_pod(0, pod)
            del template["spec"]["nodeName"]
            template["metadata"] = {"name": f"app-{app}", "namespace": f"team-{app % 20}"}
            if self.stateless:
                folder, owner = "replicasets", objects.workload("ReplicaSet", template, sizes[app])
            else:
                folder, owner = (
                    "jobs",
                    objects.job(template, parallelism=sizes[app], podFailurePolicy=IGNORE_DISRUPTIONS),
                )
            owner["metadata"]["uid"] = f"app-{app}"
            yield folder, owner

    def running_pod(self, index, pod):
        app = f"app-{pod.app}"
        manifest = objects.pod(
            f"pod-{index}",
            f"p{pod.priority}",
            f"{pod.shape.cpu}m",
            f"node-{pod.node}",
            namespace=f"team-{pod.app % 20}",
            labels={"app": app} | ({"pod-name": f"pod-{index}"} if self.own_labels else {}),
            requests=pod.shape.quantities(),
            priority=pod.priority,
            terminationGracePeriodSeconds=self.graces[pod.app] if self.graces else None,
            **(_placement(app, pod.app) if self.hard else {}),
        )
        version, kind = ("apps/v1", "ReplicaSet") if self.stateless else ("batch/v1", "Job")
        owner = {"apiVersion": version, "kind": kind, "name": app, "uid": app, "controller": True}
        started, ready = timestamp(self.born - pod.age), timestamp(self.born - pod.age + 10)
        manifest["metadata"] |= {"ownerReferences": [owner], "creationTimestamp": started}
        manifest["status"] = {
            "phase": "Running",
            "startTime": started,
            "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ready}],
        }
        return bulked_up(manifest) if self.hard else manifest


def timestamp(seconds):
    return datetime.fromtimestamp(int(seconds), UTC)


def identified(manifest):
    metadata = manifest["metadata"]
    metadata |= {"uid": metadata.get("uid") or str(uuid.uuid4()), "generation": 1}
    metadata.setdefault("creationTimestamp", timestamp(time.time()))
    return manifest


def stored(manifests):
    for folder, manifest in manifests:
        metadata = manifest["metadata"]
        key = "/".join(filter(None, (folder, metadata.get("namespace"), metadata["name"])))
        yield key, msgspec.json.encode(identified(manifest))


def _placement(app, number):
    """Two apps in five keep their pods on separate nodes, and two spread them over zones."""
    selector = {"labelSelector": {"matchLabels": {"app": app}}}
    if number % 5 < 2:
        terms = [{"topologyKey": HOSTNAME, **selector}]
        return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}
    spread = {"topologyKey": ZONE, "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule", **selector}
    return {"topologySpreadConstraints": [spread]} if number % 5 < 4 else {}


def _fill(nodes, draw, draw_urgent, urgent_count, apart=False, **options):
    pods, left = [], []
    for index, node in enumerate(nodes):
        free, failures, apps = node, 0, []
        while failures < _FAILED_DRAWS:
            pod = draw()
            remainder = Shape(
                free.cpu - pod.shape.cpu, free.memory - pod.shape.memory, free.gpu - pod.shape.gpu
            )
            if min(remainder) < 0 or len(apps) >= 110 or (apart and pod.app in apps):
                failures += 1
            else:
                free = remainder
                apps.append(pod.app)
                pods.append(pod._replace(node=index))
        left.append(free)
    empty, filled, urgent = np.array(nodes), np.array(left), []
    while len(urgent) < urgent_count:
        shape = draw_urgent()
        if (empty >= shape).all(axis=1).any() and not (filled >= shape).all(axis=1).any():
            urgent.append(shape)
    return Workload(nodes, pods, urgent, **options)


def stateless(seed):
    """`services` with gaps of under 2 CPUs, into which small victims can move, and urgent pods of 2 or 4."""
    workload, rng = services(seed, urgent=0), random.Random(seed)
    gaps = {node: rng.randrange(0, 1900) for node in range(len(workload.nodes))}
    used = Counter()
    for pod in workload.pods:
        used[pod.node] += pod.shape.cpu
    for pod in list(reversed(workload.pods)):
        if workload.nodes[pod.node].cpu - used[pod.node] + pod.shape.cpu <= gaps[pod.node]:
            used[pod.node] -= pod.shape.cpu
            workload.pods.remove(pod)
    workload.urgent = [Shape(cpu, cpu * 2) for cpu in rng.choices((2000, 4000), k=100)]
    workload.stateless = True
    return workload


def with_grace_periods(seed):
    workload = services(seed, urgent=100)
    workload.graces = random.Random(seed).choices(
        (30, 120, 600, 3600), (70, 15, 10, 5), k=len(workload.nodes)
    )
    return workload


def services(seed, nodes=300, urgent=300, young=False, hard=False, pdbs=False, own_labels=False):
    rng = random.Random(seed)

    def shape(cpus):
        cpu = rng.choice(cpus)
        return Shape(cpu, cpu * rng.choice((1, 2, 4, 8)) * 1024 // 1000)

    apps = [
        (shape((100, 100, 250, 250, 500, 500, 1000, 2000)), rng.choice((100, 1000))) for _ in range(nodes)
    ]

    def draw():
        app = rng.randrange(len(apps))
        return Running(
            *apps[app], 60 + (rng.uniform(0, 10) if young else rng.expovariate(1 / (4 * 3600))), app
        )

    machines = [Shape(16_000, 64 * 1024)] * nodes
    options = {"apart": hard, "hard": hard, "pdbs": pdbs or hard, "own_labels": own_labels}
    return _fill(machines, draw, lambda: shape((1000, 2000, 4000)), urgent, **options)


def trace(seed, folder, nodes=1000, urgent=300, pdbs=False):
    rng = random.Random(seed)
    with (folder / "nodes.csv").open() as file:
        machines = [
            Shape(int(row["cpu_milli"]), int(row["memory_mib"]), 1000 * int(row["gpu"]))
            for row in csv.DictReader(file)
        ]
    with (folder / "pods.csv").open() as file:
        rows = list(csv.DictReader(file))
    shapes = [
        Shape(int(row["cpu_milli"]), int(row["memory_mib"]), int(row["num_gpu"]) * int(row["gpu_milli"]))
        for row in rows
    ]
    lifetimes = [min(DAY, int(row["deletion_time"]) - int(row["creation_time"])) for row in rows]
    weights = np.cumsum(lifetimes).tolist()

    def draw():
        (index,) = rng.choices(range(len(rows)), cum_weights=weights)
        priority = 100 if rows[index]["qos"] == "BE" else 1000
        return Running(shapes[index], priority, 60 + rng.uniform(0, lifetimes[index]), index % 300)

    return _fill(rng.sample(machines, nodes), draw, lambda: rng.choice(shapes), urgent, pdbs=pdbs)
