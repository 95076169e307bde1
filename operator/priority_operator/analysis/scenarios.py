"""Turns manifests into the events of a simulation."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from priority_operator.analysis.documents import Map
from priority_operator.analysis.manifests import is_kind, template_path, without_nulls
from priority_operator.analysis.simulation import Fate, Simulation
from priority_operator.model.placement import PodTerm
from priority_operator.model.pods import Pod, read_pod
from priority_operator.model.selectors import NodeSelector, NodeTerm, Requirement
from priority_operator.model.wire import Labels
from priority_operator.planner.draft import Draft
from priority_operator.planner.rules.node import suitable
from priority_operator.policy.cluster import Cluster

REPLICA_LIMIT = 150_000
_NAMESPACED = ("PodDisruptionBudget", "PersistentVolumeClaim")


class BadManifest(Exception):
    pass


def apply_manifests(simulation: Simulation, manifests: list[tuple[str, Map]], namespace: str) -> None:
    """Takes each with its file. Classes, policies, nodes and the like come before workloads."""
    for file, manifest in sorted(manifests, key=lambda each: template_path(each[1]) is not None):
        try:
            _apply(simulation, without_nulls(manifest), namespace)
        except (ValueError, LookupError, TypeError, AttributeError) as error:  # any field may be of any shape
            why = f"it has no {error}" if isinstance(error, KeyError) else str(error)
            raise BadManifest(
                f"{file}:{manifest.line}: this {manifest.get('kind')} is not valid: {why}"
            ) from None


def _apply(simulation: Simulation, manifest: dict[str, Any], namespace: str) -> None:
    cluster, metadata = simulation.cluster, manifest.setdefault("metadata", {})
    path, store = template_path(manifest), cluster.stores.get(str(manifest.get("kind")))
    if path is not None or manifest.get("kind") in _NAMESPACED:
        metadata.setdefault("namespace", namespace)
    if path is not None:
        _roll_out(simulation, manifest, path)
    elif store is not None and is_kind(manifest, store.kind):
        if store is cluster.namespaces:
            metadata["labels"] = cluster.namespace_labels(metadata["name"]) | metadata.get("labels", {})
        value = store.read(msgspec.json.encode(manifest))
        if problem := getattr(value, "problem", ""):
            raise ValueError(problem)
        simulation.change(store, value.key, _counted(cluster, value) if store is cluster.pdbs else value)


def _counted(cluster: Cluster, pdb: Any) -> Any:
    """Fills in a new PDB's status, as the disruption controller would."""
    pods = [each for each in cluster.pods.values() if pdb.covers(each.namespace, each.template.labels)]

    def scaled(amount: int | str) -> int:
        return amount if isinstance(amount, int) else -(-int(amount.rstrip("%")) * len(pods) // 100)

    spec, healthy = pdb.spec, sum(each.ready for each in pods)
    desired = (
        scaled(spec.min_available or 0)
        if spec.max_unavailable is None
        else len(pods) - scaled(spec.max_unavailable)
    )
    counts = {
        "current_healthy": healthy,
        "desired_healthy": desired,
        "disruptions_allowed": healthy - desired,
    }
    return replace(pdb, status=replace(pdb.status, observed_generation=pdb.metadata.generation, **counts))


def _roll_out(simulation: Simulation, manifest: dict[str, Any], path: tuple[str, ...]) -> None:
    """A workload that exists has its pods replaced."""
    cluster, metadata = simulation.cluster, manifest["metadata"]
    name = metadata.get("name") or metadata["generateName"]
    workload = (metadata["namespace"], f"{manifest['kind']}/{name}")
    for old in [each for each in cluster.pods.values() if (each.namespace, each.workload) == workload]:
        simulation.fates.pop(old.key, None)
        simulation.change(cluster.pods, old.key, None)
    for pod in _pods_of(cluster, manifest, name, path):
        simulation.submit(pod)


def _pods_of(cluster: Cluster, manifest: dict[str, Any], name: str, path: tuple[str, ...]) -> Iterator[Pod]:
    template, parent = manifest, manifest
    for step in path:
        template, parent = template[step], template
    kind, spec = manifest["kind"], dict(template["spec"])
    spec.pop("nodeName", None)
    for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
        resources = container.setdefault("resources", {})
        resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
        for port in container.get("ports", ()) if spec.get("hostNetwork") else ():
            port.setdefault("hostPort", port["containerPort"])
    owners = [{"kind": kind, "name": name, "controller": True}] if path else []
    metadata = template.get("metadata", {}) | {"name": name, "namespace": manifest["metadata"]["namespace"]}
    pod = read_pod(msgspec.json.encode({"metadata": metadata | {"ownerReferences": owners}, "spec": spec}))
    if pod.template.owner_kind == "Node" and pod.waiting:
        raise ValueError(pod.waiting.unmodelled[0])
    pod = _with_label_keys(pod, spec.get("affinity", {}))
    if kind == "DaemonSet":
        slots = np.flatnonzero(suitable(cluster.node_table, pod.template.placement)).tolist()
        yield from (_pinned(pod, cluster.node_table.name(slot)) for slot in slots)
        return
    count = int(parent.get("replicas", parent.get("parallelism", 1)))
    if count > REPLICA_LIMIT:
        raise ValueError(f"more than {REPLICA_LIMIT:,} replicas")
    yield from (replace(pod, name=f"{name}-{index}" if path else name) for index in range(count))


def _placed(pod: Pod, **changes: Any) -> Pod:
    return replace(pod, template=replace(pod.template, placement=replace(pod.template.placement, **changes)))


def _pinned(pod: Pod, node: str) -> Pod:
    only_there = NodeSelector((NodeTerm(match_fields=(Requirement("metadata.name", "In", (node,)),)),))
    return replace(_placed(pod, node_affinity=only_there), name=f"{pod.name}-{node}")


def _with_label_keys(pod: Pod, affinity: dict[str, Any]) -> Pod:
    """Admission folds `matchLabelKeys` and `mismatchLabelKeys` into the selectors."""

    def folded(terms: tuple[PodTerm, ...], kind: str, labels: Labels) -> Iterator[PodTerm]:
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


def start_cascade(simulation: Simulation) -> str:
    """A new default moves no pod until one more classless pod arrives. Returns the pod that was copied."""
    cluster = simulation.cluster
    classless = [
        pod for pod in cluster.pods.values() if pod.node and pod.owner and not pod.template.class_name
    ]
    replicated = [pod for pod in classless if pod.template.owner_kind not in ("DaemonSet", "Node")]
    largest = max(replicated, key=lambda pod: (pod.template.requests.get("cpu", 0), pod.key), default=None)
    if largest:
        simulation.submit(replace(largest, name=f"{largest.name}-copy"))
    return largest.key if largest else ""


def if_node_were_lost(draft: Draft, name: str) -> list[Fate]:
    with draft.trial():
        simulation = Simulation(draft)
        simulation.lose_nodes([name])
        return simulation.settle()
