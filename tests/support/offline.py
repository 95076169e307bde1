"""A cluster view filled from manifests, with a clock that stands still."""

from datetime import UTC, datetime

import msgspec

from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft
from priority_operator.policy.cluster import Cluster
from priority_operator.sandbox import objects
from priority_operator.selector_process.blocking import BlockingEvaluator

NOW = 1_800_000_000
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
_NEVER = {"preemptionPolicy": "Never"}


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat().replace("+00:00", "Z")


def running(name, priority, cpu, on, age=60, owner="StatefulSet", ready=True, **options):
    manifest = objects.pod(
        name, f"p{priority}", cpu, on, priority=priority, **{"namespace": "default", **options}
    )
    kind, _, owner_name = (owner or "").partition("/")
    manifest["metadata"]["ownerReferences"] = (
        [OWNER | {"kind": kind, "name": owner_name or "web"}] if kind else []
    )
    conditions = [{"type": "Ready", "status": str(ready)}]
    return manifest | {"status": {"phase": "Running", "startTime": ago(age), "conditions": conditions}}


def replica(name, priority, cpu, on, of="web", start_up=10, revision="r1", **options):
    """A Ready pod of a Deployment."""
    labels = {"app": of, "pod-template-hash": revision, **options.pop("labels", {})}
    manifest = running(name, priority, cpu, on, 3600, f"ReplicaSet/{of}-r1", labels=labels, **options)
    manifest["metadata"]["generateName"] = f"{of}-r1-"
    manifest["status"]["conditions"][0]["lastTransitionTime"] = ago(3600 - start_up)
    return manifest


def deployment(name="web", replicas=1, status=None, **spec):
    """One that has rolled out, unless `status` says otherwise."""
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"replicas": replicas, **spec},
        "status": {"replicas": replicas, "updatedReplicas": replicas, **(status or {})},
    }


def pending(name, priority, cpu, message="0/1 nodes are available: 1 Insufficient cpu.", **options):
    options = {"namespace": "default", "preemptionPolicy": "Never", **options}
    manifest = objects.pod(name, f"m{priority}", cpu, priority=priority, **options)
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return manifest | {
        "status": {"phase": "Pending", "conditions": [condition | {"lastTransitionTime": ago(10)}]}
    }


def towards(kind, app, key="kubernetes.io/hostname"):
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}}


def terminating(manifest, deadline_ago=-30):
    manifest["metadata"]["deletionTimestamp"] = ago(deadline_ago)
    return manifest


def pdb(name, labels, allowed, generation=1, **status):
    manifest = objects.pdb(name, labels, "default")
    manifest["metadata"]["generation"] = generation
    return manifest | {"status": {"observedGeneration": 1, "disruptionsAllowed": allowed, **status}}


def with_classes(manifests):
    """Adds the classes that the pods name: `p5` is plain, `m6` is managed and `n6` is only `Never`."""
    names = {each["spec"].get("priorityClassName", "") for each in manifests if each["kind"] == "Pod"}
    classes = [
        objects.priority_class(name, int(name[1:]), name[0] == "m", **_NEVER if name[0] == "n" else {})
        for name in sorted(names)
        if name[1:].isdigit()
    ]
    return [*classes, *manifests]


def put(cluster, *manifests):
    for manifest in manifests:
        store = cluster.stores[manifest["kind"]]
        store.put(store.read(msgspec.json.encode(manifest)))
    return cluster


def cluster_of(*manifests):
    cluster = Cluster()
    cluster.devices.selections.evaluator = BlockingEvaluator()
    return put(cluster, *with_classes(manifests))


def decision(cluster, name="urgent", draft=None):
    return decide_for(draft or Draft(cluster, NOW), cluster.pods[f"default/{name}"], as_if_adopted=True)


def victims(plan):
    return sorted(victim.pod.name for victim in plan.victims)
