"""A scenario's objects, for one side. Those of its start go straight into etcd, so both sides start alike."""

import json
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta

from priority_operator.sandbox import devices, objects
from tests.support import storage
from tests.support.twin.scenarios import HOST, HOUR, MOVABLE, MOVES, POLICY, PRIORITIES, ZONE

SIDE, WORKLOAD, GANG = "side", "workload", "priorityoperator.dev/group"
KUEUE_GANG = "kueue.x-k8s.io/pod-group-name"


def _policy(value, label=POLICY, **spec):
    name = value if label == POLICY else f"{label}-{value.lower()}"
    return objects.eviction_policy(name, podSelector={"matchLabels": {label: value}}, **spec)


POLICIES = [
    _policy("protected", asVictim={"protected": True}),
    _policy("min-run-time", asVictim={"minRunTime": "1h"}),
    _policy("wait-for", asPreemptor={"waitFor": "1h"}),
    *(_policy(each, MOVES, asPreemptor={"moves": each}) for each in ("First", "Never")),
    *(_policy(each, MOVABLE, asVictim={"movable": each == "true"}) for each in ("true", "false")),
]


def class_name(priority, managed):
    return f"{'managed' if managed else 'stock'}-{priority}".replace("--", "-minus-")


def classes():
    return [
        objects.priority_class(class_name(priority, managed), priority, managed)
        for priority in PRIORITIES
        for managed in (False, True)
    ]


def stored(manifest):
    """Its key and value in etcd."""
    kind, metadata = manifest["kind"].lower(), _with_identity(manifest)["metadata"]
    plural = {
        "node": "minions",
    }.get(kind, f"{kind}es" if kind.endswith("s") else f"{kind}s")
    key = "/".join(filter(None, (plural, metadata.get("namespace"), metadata["name"])))
    return key, json.dumps(manifest).encode()


def _with_identity(manifest, age=0):
    identity = {"uid": str(uuid.uuid4()), "creationTimestamp": _ago(age), "generation": 1}
    manifest["metadata"] = identity | manifest["metadata"]
    return manifest


def _ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


def _owned(manifest, owner):
    metadata = _with_identity(owner)["metadata"]
    reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    manifest["metadata"]["ownerReferences"] = [reference | {"name": metadata["name"], "uid": metadata["uid"]}]
    return manifest


def _gang_marks(workload):
    """Labels and annotations. A gang with finished members is Kueue's, which is not waited for long."""
    if not workload.gang:
        return {}, {}
    name, size = workload.joins or workload.name, workload.replicas + workload.others + workload.finished
    if workload.finished:
        return {KUEUE_GANG: name}, {"kueue.x-k8s.io/pod-group-total-count": str(size)}
    minimum = {f"{GANG}-min": str(workload.minimum)} if workload.minimum else {}
    return {GANG: name}, {f"{GANG}-size": str(size), **minimum}


class Manifests:
    def __init__(self, scenario, managed):
        self._scenario, self._managed = scenario, managed
        self._gpus_given = Counter()
        self.namespace = f"{scenario.theme}-{scenario.seed}-{'managed' if managed else 'stock'}"

    def node_name(self, index):
        return f"{self.namespace}-{index}"

    def start(self):
        yield objects.namespace(self.namespace)
        for index, each in enumerate(self._scenario.nodes):
            yield from self.node(self.node_name(index), each)
        for name, (mode, zone) in self._scenario.claims.items():
            volume, claim = storage.bound_claim(f"{self.namespace}-{name}", zone and ZONE, zone, mode)
            claim["metadata"]["namespace"] = self.namespace
            yield from (volume, claim)
        for count in {each.gpus for each in self._scenario.workloads} - {0}:
            yield devices.claim_template(
                f"gpus-{count}", devices.claim_spec(devices.asking(count)), self.namespace
            )
        for each in self._scenario.workloads:
            if each.homes:
                yield from self._resident(each)
            for index in range(each.finished):
                pod = self._running(each, f"finished-{index}", 0)
                yield pod | {"status": {"phase": "Succeeded"}}
            if each.pdb:
                yield objects.pdb(each.name, {WORKLOAD: each.name}, self.namespace, **each.pdb)
            if each.full_quota:
                yield self._full_quota(each)

    def _full_quota(self, workload):
        """Over the workload's class. No controller counts again, so it stays full."""
        pods = {"pods": str(workload.replicas)}
        scope = {"scopeName": "PriorityClass", "operator": "In"}
        scope["values"] = [class_name(workload.priority, self._managed)]
        return {
            "apiVersion": "v1",
            "kind": "ResourceQuota",
            "metadata": {"name": workload.name, "namespace": self.namespace},
            "spec": {"hard": pods, "scopeSelector": {"matchExpressions": [scope]}},
            "status": {"hard": pods, "used": pods},
        }

    def policies(self):
        if self._managed and self._scenario.budget:
            policy = _policy("budget", budget={"maxEvictions": self._scenario.budget, "per": "1h"})
            policy["metadata"]["name"] = self.namespace
            policy["spec"]["namespaceSelector"] = {
                "matchLabels": {"kubernetes.io/metadata.name": self.namespace}
            }
            yield policy

    def node(self, name, node):
        taints = [{"key": node.taint, "effect": "NoSchedule"}] if node.taint else []
        labels = {SIDE: self.namespace, ZONE: node.zone}
        manifest = objects.node(name, node.cpu, labels, {"pods": str(node.slots)}, taints=taints)
        manifest["status"]["conditions"][0]["status"] = str(not node.taint.endswith("not-ready"))
        yield manifest
        if node.gpus:
            yield devices.resource_slice(name, node.gpus, name=name)
        if node.attach_limit:
            driver = {"name": storage.DRIVER, "nodeID": name, "allocatable": {"count": node.attach_limit}}
            yield storage.manifest("CSINode", name, spec={"drivers": [driver]})

    def _pod(self, workload):
        selector = {SIDE: self.namespace}
        if workload.only_on is not None:
            selector[HOST] = self.node_name(workload.only_on)
        labels, annotations = _gang_marks(workload)
        pod = objects.pod(
            workload.name,
            class_name(workload.priority, self._managed),
            f"{workload.millicores}m",
            namespace=self.namespace,
            labels={WORKLOAD: workload.name, **workload.labels, **labels},
            annotations=workload.annotations | annotations,
            nodeSelector=selector,
            volumes=storage.mounts(f"{self.namespace}-{workload.claim}") if workload.claim else None,
            **devices.from_template(f"gpus-{workload.gpus}") if workload.gpus else {},
            **workload.spec,
        )
        if workload.port:
            pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
        return pod

    def controller(self, workload):
        pod, count = self._pod(workload), workload.replicas
        if workload.kind == "Job":
            # With a limit for each index, the wait for a replacement does not double with each victim.
            job = objects.job(
                pod, completionMode="Indexed", completions=count, parallelism=count, backoffLimitPerIndex=9
            )
            selector = {"matchLabels": {WORKLOAD: workload.name}}
            job["spec"] |= {"manualSelector": True, "selector": selector}
            return job
        manifest = objects.workload(workload.kind, pod, count)
        manifest["spec"] |= {
            "Deployment": {"strategy": workload.strategy},
            "StatefulSet": {"podManagementPolicy": "Parallel", "updateStrategy": {"type": "OnDelete"}},
            "DaemonSet": {"updateStrategy": {"type": "OnDelete"}},
        }.get(workload.kind, {})
        return manifest

    def _resident(self, workload):
        owner = None
        if workload.kind != "Pod":
            owner = _with_identity(self.controller(workload))
            if workload.kind == "ReplicaSet":  # or its controller would write this first
                counts = ("replicas", "fullyLabeledReplicas", "readyReplicas", "availableReplicas")
                owner["status"] = dict.fromkeys(counts, workload.replicas) | {"observedGeneration": 1}
            yield owner
        if workload.kind == "Deployment":
            replica_set = objects.workload("ReplicaSet", self._pod(workload), workload.replicas)
            replica_set["metadata"]["name"] += "-first"
            for labels in (replica_set["metadata"].setdefault("labels", {}), _labels_of(replica_set)):
                labels |= _labels_of(owner) | {"pod-template-hash": "first"}
            owner = _with_identity(_owned(replica_set, owner))
            yield owner
        for index, home in enumerate(workload.homes):
            pod = self._running(workload, index, home)
            if owner:
                _owned(pod, owner)["metadata"]["labels"] |= _labels_of(owner)
                pod["metadata"]["generateName"] = f"{owner['metadata']['name']}-"
            if workload.gpus:
                self._gpus_given[home] += workload.gpus
                yield devices.made_for(pod, list(range(self._gpus_given[home]))[-workload.gpus :])
            yield pod

    def _running(self, workload, index, home):
        pod = _with_identity(self._pod(workload), workload.age)
        metadata, started = pod["metadata"], _ago(workload.age)
        metadata["name"] += f"-{index}"
        pod["spec"] |= {
            "nodeName": self.node_name(home),
            "priority": workload.priority,
            "preemptionPolicy": "Never" if self._managed else "PreemptLowerPriority",
        }
        if workload.kind == "StatefulSet":
            metadata["labels"]["statefulset.kubernetes.io/pod-name"] = metadata["name"]
        if workload.kind == "Job":
            pod["spec"]["restartPolicy"] = "Never"
            metadata["finalizers"] = ["batch.kubernetes.io/job-tracking"]
            metadata.setdefault("annotations", {})["batch.kubernetes.io/job-completion-index"] = str(index)
        if workload.leaving:
            pod["spec"]["terminationGracePeriodSeconds"] = metadata["deletionGracePeriodSeconds"] = HOUR
            metadata |= {"deletionTimestamp": _ago(-HOUR), "annotations": {objects.STOP_SECONDS: str(HOUR)}}
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": started}
        return pod | {"status": {"phase": "Running", "startTime": started, "conditions": [ready]}}


def _labels_of(controller):
    return controller["spec"]["template"]["metadata"]["labels"]
