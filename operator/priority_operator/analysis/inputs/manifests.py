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


def embedded_pod_specs(value: Any) -> Iterator[Any]:
    """Those of a custom resource, such as a Rollout or a JobSet."""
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
