"""What is to happen: manifests that are applied, and then nodes that are lost."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from priority_operator.analysis.checks.class_rules import class_breaches
from priority_operator.analysis.inputs.documents import Map
from priority_operator.analysis.inputs.inventory import Inventory, WorkloadId
from priority_operator.analysis.inputs.kubectl_apply import applied, last_applied
from priority_operator.analysis.inputs.manifests import Manifest, dig, is_framework, template_path
from priority_operator.analysis.simulation.baseline import Baseline, refusal
from priority_operator.analysis.simulation.built_in_controllers import BuiltInController
from priority_operator.analysis.simulation.frameworks.rollout import FrameworkRollout
from priority_operator.analysis.simulation.node_loss import lose_nodes
from priority_operator.analysis.simulation.pdb_status import counted_anew
from priority_operator.analysis.simulation.rollouts import PodsRefused, Rollout, Scaling
from priority_operator.analysis.simulation.run import SimulationRun
from priority_operator.model.wire import object_key
from priority_operator.policy.priority import class_on_admission

AUTOSCALER = "HorizontalPodAutoscaler"
_NAMESPACED = (
    "PodDisruptionBudget",
    "PersistentVolumeClaim",
    "ResourceQuota",
    "LimitRange",
    "CSIStorageCapacity",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "PodGroup",
)


class BadManifest(Exception):
    pass


class Scenario(NamedTuple):
    rollouts: tuple[Rollout, ...] = ()
    lost_nodes: tuple[str, ...] = ()
    nodes_deleted: bool = False
    with_pending: bool = True

    def play(self, run: SimulationRun) -> None:
        if self.with_pending:
            run.adopt_pending()
        for rollout in self.rollouts:
            rollout.start(run)
        if self.rollouts:
            run.settle()
        lose_nodes(run, self.lost_nodes, self.nodes_deleted)
        run.settle()


class Applied(NamedTuple):
    baseline: Baseline
    rollouts: tuple[Rollout, ...]
    notes: list[str]


def apply_manifests(
    inventory: Inventory, manifests: list[tuple[str, Map]], namespace: str, now: float
) -> Applied:
    """Takes each with its file. Classes, policies and the like are laid over the inventory at once."""
    cluster, notes = inventory.cluster, list[str]()
    nodes, workloads, floors = len(cluster.nodes), [], dict[WorkloadId, int]()
    refused = _refused(inventory) if manifests else {}
    for file, manifest in manifests:
        with _blaming(file, manifest):
            if template_path(manifest) is not None or is_framework(manifest):
                workloads.append((file, manifest))
            elif manifest["kind"] == AUTOSCALER:
                target, home = (
                    manifest["spec"]["scaleTargetRef"],
                    manifest["metadata"].get("namespace") or namespace,
                )
                floors[WorkloadId(home, f"{target['kind']}/{target['name']}")] = (
                    manifest["spec"].get("minReplicas") or 1
                )
            else:
                _lay_over(inventory, manifest, namespace)
    for file, manifest in manifests:
        with _blaming(file, manifest):
            written = (
                cluster.classes[manifest["metadata"]["name"]] if manifest["kind"] == "PriorityClass" else None
            )
            others = (each for each in cluster.classes.values() if each.global_default and each != written)
            for breach in class_breaches(written, next(others, None)) if written else ():
                raise ValueError(breach.message)

    baseline, rollouts = Baseline(inventory, cluster, now), dict[WorkloadId, Rollout]()
    rollouts |= (
        {id: each for id, each in _refused(inventory).items() if id not in refused} if manifests else {}
    )
    for key in inventory.workloads["DaemonSet"] if len(cluster.nodes) > nodes else ():
        id = WorkloadId(*key.replace("/", "/DaemonSet/").split("/", 1))
        if stored := inventory.workload(id):
            try:
                rollouts[id] = BuiltInController(baseline, id, stored, stored).rollout()
            except ValueError as error:
                notes.append(f"{id} gets no pods on the new nodes, since it cannot be simulated: {error}")
    for file, manifest in workloads:
        with _blaming(file, manifest):
            metadata = manifest["metadata"]
            name = metadata.get("name") or f"{metadata['generateName']}{len(rollouts)}"
            id = WorkloadId(metadata.get("namespace") or namespace, f"{manifest['kind']}/{name}")
            stored = inventory.workload(id)
            result = applied(stored, manifest) | {"status": dig(stored or {}, "status")}
            if stored and "replicas" not in result["spec"] and _was_applied_with_replicas(stored):
                notes.append(f"{id} was last applied with replicas, so without them kubectl apply sets 1")
            if id in floors:
                result["spec"]["replicas"] = max(
                    floors[id], result["spec"].get("replicas", len(baseline.pods_of[id]))
                )
            if manifest["kind"] == "Job":
                result["metadata"] |= {"name": name, "namespace": id.namespace}
                cluster.jobs.put(cluster.jobs.read(msgspec.json.encode(result)))
            if is_framework(manifest):
                rollouts[id] = rollout = FrameworkRollout(baseline, id, result, stored)
                notes += [f"{id} is suspended, so it gets no pods"] * rollout.suspended
            else:
                rollouts[id] = BuiltInController(baseline, id, result, stored).rollout()
    return Applied(baseline, tuple(rollouts.values()), notes)


def _was_applied_with_replicas(stored: Manifest) -> bool:
    spec = last_applied(stored).get("spec")
    return isinstance(spec, dict) and "replicas" in spec


def _refused(inventory: Inventory) -> dict[WorkloadId, PodsRefused]:
    cluster, refused = inventory.cluster, {}
    for id, request, _ in inventory.pod_sources():
        if not id.name.startswith("Pod/") and (why := refusal(cluster, id.namespace, request)):
            given = class_on_admission(cluster, id.namespace, request.class_name)
            refused[id] = PodsRefused(id, given.value if given else 0, why)
    return refused


@contextmanager
def _blaming(file: str, manifest: Map) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:  # any field may be of any shape
        why = f"it has no {error}" if isinstance(error, KeyError) else str(error)
        raise BadManifest(f"{file}:{manifest.line}: this {manifest['kind']} is not valid: {why}") from None


def _lay_over(inventory: Inventory, manifest: Manifest, namespace: str) -> None:
    cluster, kind, name = inventory.cluster, manifest["kind"], manifest["metadata"]["name"]
    if not name:
        raise KeyError("name")
    store = inventory.stores[kind]
    home = manifest["metadata"].get("namespace") or namespace if kind in _NAMESPACED else ""
    before = store.get(key := object_key(home, name))
    result = applied(inventory.stored(store.kind, key), manifest)
    result["metadata"]["namespace"] = home
    if store is cluster.namespaces:
        result["metadata"]["labels"] = dig(result, "metadata", "labels") | {
            "kubernetes.io/metadata.name": name
        }
    value = inventory.put(store, msgspec.json.encode(result))
    if problem := getattr(value, "problem", ""):
        raise ValueError(problem)
    if store is cluster.pdbs:
        pods = [each for each in cluster.pods.values() if value.covers(each.namespace, each.template.labels)]
        pods = [each for each in pods if not each.deadline and not each.finished]
        store.put(counted_anew(value, sum(each.ready for each in pods), len(pods)))
    elif (
        store is cluster.nodes
        and before
        and any(each.effect == "NoExecute" for each in {*value.taints} - {*before.taints})
    ):
        raise ValueError("evictions by a NoExecute taint are not simulated; use --lose-node")
    elif store is cluster.classes and value.annotated and not (before and before.annotated):
        # Whoever adopts a class will install the operator, so its absence today says nothing.
        inventory.operator_runs = inventory.operator_runs or None


def one_more_classless_pod(baseline: Baseline) -> Scaling | None:
    """A new default moves no pod until one more classless pod arrives."""
    classless = [
        pod
        for pod in baseline.cluster.pods.values()
        if pod.runs
        and not pod.template.class_name
        and pod.template.owner_kind not in ("", "DaemonSet", "Node")
    ]
    if not classless:
        return None
    largest = max(classless, key=lambda pod: (pod.template.requests.get("cpu", 0), pod.key))
    origin = baseline.origin(largest)
    return Scaling(origin.workload, (largest, origin), len(baseline.pods_of[origin.workload]) + 1)
