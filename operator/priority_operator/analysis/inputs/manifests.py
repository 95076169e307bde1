"""Finds what matters to us in a manifest."""

from collections.abc import Iterator, Mapping
from typing import Any

from priority_operator.model.store import Kind
from priority_operator.model.view import JOBS, PODS

type Manifest = dict[str, Any]

WORKLOAD_KINDS = [
    Kind("apps/v1", "Deployment", "deployments"),
    Kind("apps/v1", "StatefulSet", "statefulsets"),
    Kind("apps/v1", "DaemonSet", "daemonsets"),
    JOBS,
    Kind("batch/v1", "CronJob", "cronjobs"),
]
# Clusters keep many old ReplicaSets, so these are not listed. Their pods speak for them.
POD_KINDS = [
    *WORKLOAD_KINDS,
    Kind("apps/v1", "ReplicaSet", "replicasets"),
    Kind("v1", "ReplicationController", "replicationcontrollers"),
    PODS,
]
_TEMPLATE = ("spec", "template")
_TEMPLATE_PATHS: dict[tuple[str, str], tuple[str, ...]] = {
    **{(kind.api_version, kind.name): _TEMPLATE for kind in POD_KINDS},
    ("v1", "Pod"): (),
    ("batch/v1", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}

JOBSETS = Kind("jobset.x-k8s.io/v1alpha2", "JobSet", "jobsets", optional=True)
PYTORCH_JOBS = Kind("kubeflow.org/v1", "PyTorchJob", "pytorchjobs", optional=True)
MPI_JOBS = Kind("kubeflow.org/v2beta1", "MPIJob", "mpijobs", optional=True, older=("kubeflow.org/v1",))
LEADER_WORKER_SETS = Kind("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", "leaderworkersets", optional=True)
RAY_CLUSTERS = Kind("ray.io/v1", "RayCluster", "rayclusters", optional=True)
# Where each keeps its pod templates. A star stands for each item of a list or mapping.
_FRAMEWORK_PATHS = {
    JOBSETS: ("spec.replicatedJobs.*.template.spec.template",),
    PYTORCH_JOBS: ("spec.pytorchReplicaSpecs.*.template",),
    MPI_JOBS: ("spec.mpiReplicaSpecs.*.template",),
    LEADER_WORKER_SETS: (
        "spec.leaderWorkerTemplate.leaderTemplate",
        "spec.leaderWorkerTemplate.workerTemplate",
    ),
    RAY_CLUSTERS: ("spec.headGroupSpec.template", "spec.workerGroupSpecs.*.template"),
}
FRAMEWORK_KINDS = list(_FRAMEWORK_PATHS)
_PATHS_BY_VERSION = {
    (each.api_version, each.name): paths
    for kind, paths in _FRAMEWORK_PATHS.items()
    for each in kind.versions()
}

type Path = tuple[str | int, ...]


def version_and_kind(manifest: Mapping[str, Any]) -> tuple[str, str]:
    return str(manifest.get("apiVersion")), str(manifest.get("kind"))


def is_kind(manifest: Mapping[str, Any], kind: Kind) -> bool:
    return version_and_kind(manifest) == (kind.api_version, kind.name)


def template_path(manifest: Mapping[str, Any]) -> tuple[str, ...] | None:
    """The keys that lead to its pod template; None if it is no built-in kind that makes pods."""
    return _TEMPLATE_PATHS.get(version_and_kind(manifest))


def dig(manifest: Manifest, *path: str) -> Manifest:
    for step in path:
        manifest = manifest.get(step) or {}
    return manifest


def pod_template(manifest: Manifest) -> Manifest:
    return dig(manifest, *template_path(manifest) or ())


def is_framework(manifest: Mapping[str, Any]) -> bool:
    return version_and_kind(manifest) in _PATHS_BY_VERSION


def pod_templates(manifest: Manifest) -> Iterator[tuple[Path, Manifest]]:
    """Each with the keys that lead to it, of a built-in workload or of a framework's resource."""
    if (path := template_path(manifest)) is not None:
        yield path, pod_template(manifest)
    for pattern in _PATHS_BY_VERSION.get(version_and_kind(manifest), ()):
        yield from _matches(manifest, pattern.split("."), ())


def _matches(value: Any, pattern: list[str], path: Path) -> Iterator[tuple[Path, Manifest]]:
    if not pattern:
        if isinstance(value, dict):
            yield path, value
    elif isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if pattern[0] in ("*", key):
                yield from _matches(child, pattern[1:], (*path, key))


def embedded_pod_specs(value: Any) -> Iterator[Any]:
    """Those of a custom resource, such as an Argo Rollout."""
    if isinstance(value, dict) and isinstance(value.get("containers"), list):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from embedded_pod_specs(each)


def without_nulls(value: Any) -> Any:
    """The API server treats a null as a missing field."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value
