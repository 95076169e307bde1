"""The manifest of a class once it is handed to the operator, or back."""

import json
from collections.abc import Iterator

from priority_operator.analysis.inputs.kubectl_apply import LAST_APPLIED, last_applied
from priority_operator.analysis.inputs.manifests import Manifest
from priority_operator.model.objects import MANAGED_ANNOTATION
from priority_operator.policy.fields import GROUP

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
    # kubectl resets a field that it once applied and the file now lacks, which the server would refuse.
    if (last := last_applied(manifest)).pop("preemptionPolicy", policy) != policy:
        annotations = annotations | {LAST_APPLIED: json.dumps(last, separators=(",", ":"))}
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
        if before.get(key) != after.get(key) and key != LAST_APPLIED:
            yield from (
                f"  {sign} {key}: {side[key]}" for sign, side in (("-", before), ("+", after)) if key in side
            )
