"""Manifests for the demo, the tests and the benchmarks."""

from typing import Any

from priority_operator.model.objects import MANAGED_ANNOTATION
from priority_operator.policy.fields import API_VERSION

type Object = dict[str, Any]

# Annotations that script a pod's simulated kubelet.
AGE = "sandbox.priorityoperator.dev/age-seconds"
READY = "sandbox.priorityoperator.dev/ready"
STARTUP_SECONDS = "sandbox.priorityoperator.dev/startup-seconds"
STOP_SECONDS = "sandbox.priorityoperator.dev/stop-seconds"
EXIT_CODE = "sandbox.priorityoperator.dev/exit-code"
# A deleted pod does not stop until this finalizer is taken off. No other finalizer keeps a pod running.
HOLD = "example.com/hold"


def node(
    name: str, cpu: object = 4, labels: Object | None = None, resources: Object | None = None, **spec: Any
) -> Object:
    allocatable = {"cpu": str(cpu), "memory": "64Gi", "pods": "110", **(resources or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {
            "capacity": allocatable,
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def priority_class(name: str, value: int, managed: bool = False, **fields: Any) -> Object:
    metadata = {"name": name, "annotations": {MANAGED_ANNOTATION: "managed"} if managed else {}}
    fields = {"preemptionPolicy": "Never" if managed else "PreemptLowerPriority", **fields}
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": metadata,
        "value": value,
        **fields,
    }


def pod(
    name: str,
    class_name: str = "",
    cpu: object = 1,
    on: str = "",
    *,
    age: float = 0,
    namespace: str = "",
    labels: Object | None = None,
    annotations: Object | None = None,
    requests: Object | None = None,
    finalizers: list[str] | None = None,
    **spec: Any,
) -> Object:
    amounts = {"cpu": str(cpu), **(requests or {})}
    limits = {
        resource: amount for resource, amount in amounts.items() if "/" in resource or "hugepages" in resource
    }
    container = {
        "name": "main",
        "image": "registry.k8s.io/pause:3.10",
        "resources": {"requests": amounts, "limits": limits},
    }
    metadata = {"name": name, "namespace": namespace, "labels": labels, "finalizers": finalizers}
    metadata["annotations"] = {**({AGE: str(age)} if age else {}), **(annotations or {})}
    spec = {"containers": [container], "priorityClassName": class_name, "nodeName": on, **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _filled(metadata), "spec": _filled(spec)}


def workload(kind: str, template: Object, replicas: int = 1) -> Object:
    """A Deployment, StatefulSet or DaemonSet of pods like this one, which get the label `app`."""
    metadata = dict(template["metadata"])
    own = _filled({"name": metadata.pop("name"), "namespace": metadata.pop("namespace", "")})
    metadata["labels"] = {"app": own["name"], **metadata.get("labels", {})}
    spec: Object = {
        "selector": {"matchLabels": metadata["labels"]},
        "template": {"metadata": metadata, "spec": template["spec"]},
    }
    if kind != "DaemonSet":
        spec["replicas"] = replicas
    if kind == "StatefulSet":
        spec["serviceName"] = own["name"]
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": own, "spec": spec}


def job(template: Object, **spec: Any) -> Object:
    """A Job of pods like this one, which get the label `app`."""
    manifest = workload("Job", template)
    pods = manifest["spec"]["template"]
    pods["spec"] = {"restartPolicy": "Never", **pods["spec"]}
    return manifest | {"apiVersion": "batch/v1", "spec": {"template": pods, **spec}}


def pdb(name: str, labels: Object, namespace: str = "", **spec: Any) -> Object:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": _filled({"name": name, "namespace": namespace}),
        "spec": {"selector": {"matchLabels": labels}, **spec},
    }


def namespace(name: str, **labels: str) -> Object:
    labels["kubernetes.io/metadata.name"] = name
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def eviction_policy(name: str, **spec: Any) -> Object:
    return {"apiVersion": API_VERSION, "kind": "EvictionPolicy", "metadata": {"name": name}, "spec": spec}


def priority_policy(name: str, **spec: Any) -> Object:
    return {"apiVersion": API_VERSION, "kind": "PriorityPolicy", "metadata": {"name": name}, "spec": spec}


def _filled(fields: Object) -> Object:
    return {name: value for name, value in fields.items() if value not in ("", None, {})}
