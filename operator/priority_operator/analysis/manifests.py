"""Finds what matters to us in a manifest."""

from collections.abc import Mapping
from typing import Any

from priority_operator.model.store import Kind

WORKLOAD_KINDS = [
    Kind("apps/v1", "Deployment", "deployments"),
    Kind("apps/v1", "StatefulSet", "statefulsets"),
    Kind("apps/v1", "DaemonSet", "daemonsets"),
    Kind("batch/v1", "CronJob", "cronjobs"),
]
_TEMPLATE = ("spec", "template")
_TEMPLATE_PATHS: dict[tuple[str, str], tuple[str, ...]] = {
    ("v1", "Pod"): (),
    ("v1", "ReplicationController"): _TEMPLATE,
    **{("apps", kind): _TEMPLATE for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")},
    ("batch", "Job"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}


def group_and_kind(manifest: Mapping[str, Any]) -> tuple[str, str]:
    return str(manifest.get("apiVersion")).partition("/")[0], str(manifest.get("kind"))


def is_kind(manifest: Mapping[str, Any], kind: Kind) -> bool:
    return group_and_kind(manifest) == (kind.api_version.partition("/")[0], kind.name)


def template_path(manifest: Mapping[str, Any]) -> tuple[str, ...] | None:
    """The keys that lead to its pod template; None if it makes no pods."""
    return _TEMPLATE_PATHS.get(group_and_kind(manifest))


def without_nulls(value: Any) -> Any:
    """The API server treats a null as a missing field."""
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value] if isinstance(value, list) else value
