"""The operator's view, and what the plugin reads besides: workloads, quotas and the objects as stored."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

import msgspec

from priority_operator.analysis.inputs.admission import Request
from priority_operator.analysis.inputs.manifests import (
    FRAMEWORK_KINDS,
    WORKLOAD_KINDS,
    Manifest,
    dig,
    pod_templates,
)
from priority_operator.analysis.inputs.pod_details import PodDetails
from priority_operator.analysis.inputs.quotas import QUOTAS, Quota, read_quota
from priority_operator.model.pods import Pod
from priority_operator.model.store import Json, Keyed, Kind, Store
from priority_operator.model.view import reader
from priority_operator.model.weak import weakly
from priority_operator.model.wire import Named, forget_labels
from priority_operator.policy.cluster import Cluster

_ENDINGS = ("Complete", "Completed", "Succeeded", "Failed")  # of Jobs, JobSets and Kubeflow's jobs


class WorkloadId(NamedTuple):
    namespace: str
    name: str  # Kind/name

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @classmethod
    def of(cls, pod: Pod) -> WorkloadId:
        return cls(pod.namespace, pod.workload)


class Inventory:
    def __init__(self) -> None:
        self.cluster = cluster = Cluster()
        self.workloads: dict[str, Store[Any]] = {
            kind.name: Store(kind, _read_name) for kind in (*WORKLOAD_KINDS, *FRAMEWORK_KINDS)
        }
        self.workloads |= {"Job": cluster.jobs, "Deployment": cluster.deployments}
        self.quotas = Store(QUOTAS, read_quota)
        self.limit_ranges = Store(Kind("v1", "LimitRange", "limitranges"), _read_name)
        self.runtime_classes = Store(Kind("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"), _read_name)
        self.operator_runs: bool | None = None  # None where the source does not show it
        own: list[Store[Any]] = [self.quotas, self.limit_ranges, self.runtime_classes]
        self.stores: dict[str, Store[Any]] = self.workloads | {each.kind.name: each for each in own}
        self.stores |= cluster.stores
        self._stored: dict[tuple[str, str], bytes] = {}
        self._details: dict[Hashable, PodDetails] = {}
        self._quotas: defaultdict[str, set[str]] = defaultdict(set)
        self.quotas.indexers.append(weakly(self._index_quota))

    def put[T: Keyed](self, store: Store[T], json: Json) -> T:
        value = store.read(json)
        store.put(value)
        if store is self.cluster.eviction_policies:
            self.cluster.may_delete_pods |= _shows_the_right_to_delete(msgspec.json.decode(json))
        if isinstance(value, Pod):
            if (key := _replicas_of(value)) not in self._details:
                self._details[key] = PodDetails(json)
        elif store.kind is not self.cluster.preemptions.kind:
            self._stored[store.kind.name, value.key] = bytes(json)
        return value

    def stored(self, kind: Kind, key: str) -> Manifest | None:
        json = self._stored.get((kind.name, key))
        return (
            {**msgspec.json.decode(json), "apiVersion": kind.api_version, "kind": kind.name} if json else None
        )

    def workload(self, id: WorkloadId) -> Manifest | None:
        kind, _, name = id.name.partition("/")
        store = self.workloads.get(kind)
        return None if store is None else self.stored(store.kind, f"{id.namespace}/{name}")

    def is_listed(self, id: WorkloadId) -> bool:
        kind, _, name = id.name.partition("/")
        return f"{id.namespace}/{name}" in self.workloads.get(kind, ())

    def quotas_in(self, namespace: str) -> list[Quota]:
        return [self.quotas[key] for key in sorted(self._quotas[namespace]) if key in self.quotas]

    def _index_quota(self, old: Quota | None, new: Quota | None) -> None:
        if new:
            self._quotas[new.namespace].add(new.key)

    def details(self, pod: Pod) -> PodDetails:
        return self._details[_replicas_of(pod)]

    def pod_sources(self) -> Iterator[tuple[WorkloadId, Request, Manifest]]:
        """Whatever may yet make a pod, with its template. If its kind is not listed, a pod stands in."""
        for kind, store in self.workloads.items():
            for namespace, _, name in (key.partition("/") for key in store):
                id = WorkloadId(namespace, f"{kind}/{name}")
                if (manifest := self.workload(id)) and not has_ended(manifest):
                    for _, template in pod_templates(manifest):
                        yield id, Request.of(dig(template, "spec")), template
        latest = {WorkloadId.of(pod): pod for pod in sorted(self.cluster.pods.values(), key=_start)}
        for id, pod in latest.items():
            if not self.is_listed(id) and not pod.finished and pod.template.owner_kind != "Node":
                yield id, self.details(pod).request, msgspec.json.decode(self.details(pod).json)


def has_ended(workload: Manifest) -> bool:
    conditions = dig(workload, "status").get("conditions") or ()
    return any(each.get("type") in _ENDINGS and each.get("status") == "True" for each in conditions)


def _read_name(json: Json) -> Named:
    named = reader(Named)(json)
    forget_labels(named.metadata)
    return named


def _shows_the_right_to_delete(policy: Manifest) -> bool:
    """Without that right, a policy that overrides PDBs is not Ready."""
    conditions = dig(policy, "status").get("conditions") or ()
    is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
    overrides = "overridePDBsAfter" in dig(policy, "spec", "asPreemptor")
    return is_ready and (overrides or bool(dig(policy, "spec", "asVictim").get("ignorePDBs")))


def _start(pod: Pod) -> float:
    return pod.started


def _replicas_of(pod: Pod) -> Hashable:
    """Not the template itself: each pod of a StatefulSet or DaemonSet has one of its own."""
    template = pod.template
    traits = (template.class_name, template.placement.tolerations, *template.requests.values())
    return template.namespace, pod.owner or pod.name, traits
