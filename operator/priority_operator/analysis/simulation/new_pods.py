"""The pod that the API server would make of a template."""

from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any

import msgspec
from msgspec.structs import replace

from priority_operator.analysis.inputs.admission import Request
from priority_operator.analysis.inputs.inventory import WorkloadId
from priority_operator.analysis.inputs.manifests import Manifest, dig
from priority_operator.analysis.inputs.pod_details import PodDetails
from priority_operator.analysis.simulation.baseline import Baseline, Origin
from priority_operator.model.placement import PodTerm
from priority_operator.model.pods import Pod, read_pod
from priority_operator.model.selectors import only_node

_REVISION = "simulated"
_DAEMON_TOLERATIONS = [
    {"key": f"node.kubernetes.io/{name}", "operator": "Exists", "effect": effect}
    for effect, names in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for name in names
]


def new_pod(
    baseline: Baseline, workload: WorkloadId, template: Manifest, name: str = ""
) -> tuple[Pod, Origin]:
    kind, _, owner = workload.name.partition("/")
    spec, metadata = deepcopy(template["spec"]), template.get("metadata", {})
    if not spec["containers"]:
        raise ValueError("it has no containers")
    request, labels, pinned_to = Request.of(spec), dict(metadata.get("labels", {})), spec.pop("nodeName", "")
    metadata = {
        "name": name or owner,
        "namespace": workload.namespace,
        "labels": labels,
        "annotations": metadata.get("annotations", {}),
    }
    if kind == "Deployment":
        kind, owner, labels["pod-template-hash"] = "ReplicaSet", f"{owner}-{_REVISION}", _REVISION
        metadata["generateName"] = f"{owner}-"
    elif kind == "DaemonSet":
        spec["tolerations"] = spec.get("tolerations", []) + _DAEMON_TOLERATIONS
    if kind != "Pod":
        metadata["ownerReferences"] = [{"kind": kind.removeprefix("Cron"), "name": owner, "controller": True}]
    _default(baseline, workload.namespace, spec)
    json = msgspec.json.encode({"metadata": metadata, "spec": spec})
    pod, details = read_pod(json), PodDetails(json)
    if pod.template.owner_kind == "Node" and pod.waiting:
        raise ValueError(pod.waiting.unmodelled[0])
    pod, doubt = (
        _with_label_keys(pod, spec.get("affinity", {})),
        baseline.doubt(request, details, pod.template),
    )
    if pinned_to:
        pod = pinned(pod, pinned_to)
    if spec.get("schedulingGates"):
        doubt = "It waits until its scheduling gates are removed."
    if any(f"{workload.namespace}/{claim}" not in baseline.cluster.claims for claim in pod.template.claims):
        pod = replace(pod, template=replace(pod.template, claims=()))
        doubt = "It needs a volume claim that does not exist yet."
    return pod, Origin(workload, request, details, doubt)


def _default(baseline: Baseline, namespace: str, spec: dict[str, Any]) -> None:
    """A missing request is the limit; what both lack comes from a LimitRange."""
    inventory, (requests, limits) = baseline.inventory, baseline.container_defaults(namespace)
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        resources = container.setdefault("resources", {})
        resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
        resources["requests"] = requests | resources["requests"]
        resources["limits"] = limits | resources.get("limits", {})
        for port in container.get("ports", ()) if spec.get("hostNetwork") else ():
            port.setdefault("hostPort", port["containerPort"])
    if runtime := inventory.stored(inventory.runtime_classes.kind, spec.get("runtimeClassName", "")):
        spec["overhead"] = dig(runtime, "overhead", "podFixed")
        spec["nodeSelector"] = dig(runtime, "scheduling", "nodeSelector") | spec.get("nodeSelector", {})
        spec["tolerations"] = spec.get("tolerations", []) + dig(runtime, "scheduling").get("tolerations", [])


def _placed(pod: Pod, **changes: Any) -> Pod:
    return replace(pod, template=replace(pod.template, placement=replace(pod.template.placement, **changes)))


def pinned(pod: Pod, node: str) -> Pod:
    return _placed(pod, node_affinity=only_node(node))


def in_domain(pod: Pod, topology: str, domain: str) -> Pod:
    selector = pod.template.placement.node_selector
    return _placed(pod, node_selector=selector.narrowed((topology,), {topology: domain}))


def _with_label_keys(pod: Pod, affinity: dict[str, Any]) -> Pod:
    """Admission folds `matchLabelKeys` and `mismatchLabelKeys` into the selectors."""
    if pod.template.placement.over_limit:  # its terms were not read one by one
        return pod

    def folded(terms: tuple[PodTerm, ...], kind: str, labels: Mapping[str, str]) -> Iterator[PodTerm]:
        written = affinity.get(kind, {}).get("requiredDuringSchedulingIgnoredDuringExecution", ())
        for term, keys in zip(terms, written, strict=True):
            if selector := term.label_selector:
                selector = selector.narrowed(keys.get("matchLabelKeys", ()), labels)
                selector = selector.narrowed(keys.get("mismatchLabelKeys", ()), labels, "NotIn")
            yield replace(term, label_selector=selector)

    placement, labels = pod.template.placement, pod.template.labels
    return _placed(
        pod,
        affinity=tuple(folded(placement.affinity, "podAffinity", labels)),
        anti_affinity=tuple(folded(placement.anti_affinity, "podAntiAffinity", labels)),
    )
