"""The manifest of a class once it is handed to the operator, or back."""

from collections.abc import Iterator
from typing import Any

from priority_operator.model.objects import MANAGED_ANNOTATION
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.fields import GROUP
from priority_operator.policy.terms import terms_of

Manifest = dict[str, Any]

# Without this note, releasing a class that always waited would let it preempt.
_WAS_NEVER = f"{GROUP}/was-never"
_SET_BY_SERVER = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


def portable(stored: Manifest) -> Manifest:
    metadata = {key: value for key, value in stored["metadata"].items() if key not in _SET_BY_SERVER}
    return stored | {"metadata": metadata}


def adopted(manifest: Manifest) -> Manifest:
    annotations = dict(manifest["metadata"].get("annotations", {}))
    if manifest.get("preemptionPolicy") == "Never" and annotations.get(MANAGED_ANNOTATION) != "managed":
        annotations[_WAS_NEVER] = "true"
    return _with(manifest, annotations | {MANAGED_ANNOTATION: "managed"}, "Never")


def released(manifest: Manifest) -> Manifest:
    annotations = dict(manifest["metadata"].get("annotations", {}))
    if annotations.pop(MANAGED_ANNOTATION, None) != "managed":
        return manifest
    return _with(
        manifest, annotations, "Never" if annotations.pop(_WAS_NEVER, None) else "PreemptLowerPriority"
    )


def _with(manifest: Manifest, annotations: dict[str, str], policy: str) -> Manifest:
    metadata = manifest["metadata"] | {"annotations": annotations}
    if not annotations:
        del metadata["annotations"]
    return manifest | {"metadata": metadata, "preemptionPolicy": policy}


def changes(old: Manifest, new: Manifest) -> Iterator[str]:
    before, after = (
        {"preemptionPolicy": each.get("preemptionPolicy"), **each["metadata"].get("annotations", {})}
        for each in (old, new)
    )
    recreated = before["preemptionPolicy"] != after["preemptionPolicy"]
    action = "deleted and created again" if recreated else "annotated"
    yield f"PriorityClass {new['metadata']['name']} will be {action}:"
    for key in before | after:
        if before.get(key) != after.get(key):
            yield from (
                f"  {sign} {key}: {side[key]}" for sign, side in (("-", before), ("+", after)) if key in side
            )


def observers_of(cluster: Cluster, class_name: str) -> list[str]:
    """The Observe policies that cover a pod of this class, or would cover any."""
    templates = {pod.template for pod in cluster.pods.values() if pod.template.class_name == class_name}
    names = {name for template in templates for name in terms_of(cluster, template).observed}
    everywhere = (
        each for each in cluster.eviction_policies.values() if each.namespaces.empty and each.pods.empty
    )
    return sorted(names.union(each.name for each in everywhere if each.spec.mode == "Observe"))
