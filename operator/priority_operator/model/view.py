"""The cluster view: every object that bears on scheduling, with the indexes the planner needs."""

from collections.abc import Callable
from typing import Any, Protocol, Self

import msgspec

from priority_operator.model import storage
from priority_operator.model.deployments import DEPLOYMENTS, read_deployment
from priority_operator.model.devices.claims import (
    CLAIM_TEMPLATES,
    DEVICE_CLAIMS,
    read_claim,
    read_claim_template,
)
from priority_operator.model.devices.slices import DEVICE_CLASSES, SLICES, DeviceClass, read_slice
from priority_operator.model.devices.table import DeviceTable
from priority_operator.model.devices.taint_rules import TAINT_RULES, TaintRule
from priority_operator.model.indexes import copies
from priority_operator.model.jobs import read_job
from priority_operator.model.nodes import NodeTable, read_node
from priority_operator.model.objects import DisruptionBudget, PriorityClass
from priority_operator.model.pdb_index import PdbIndex
from priority_operator.model.pod_groups import POD_GROUPS, PodGroup, joined, read_pod_group
from priority_operator.model.pods import Pod, Template, read_pod
from priority_operator.model.running import RunningTable
from priority_operator.model.store import Json, Keyed, Kind, Store
from priority_operator.model.weak import weakly
from priority_operator.model.wire import Labels, Named

PODS = Kind("v1", "Pod", "pods")
NODES = Kind("v1", "Node", "nodes")
NAMESPACES = Kind("v1", "Namespace", "namespaces")
CLASSES = Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses")
PDBS = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
JOBS = Kind("batch/v1", "Job", "jobs")
EVENTS = Kind("v1", "Event", "events")
LEASES = Kind("coordination.k8s.io/v1", "Lease", "leases")
UNFINISHED_PODS = "status.phase!=Succeeded,status.phase!=Failed"  # a field selector
# Both name a profile of the stock scheduler.
SCHEDULER_NAMES = ("default-scheduler", "gke.io/optimize-utilization-scheduler")
_STORAGE = "storage.k8s.io/v1"


class PodIdentity(Keyed, Protocol):
    @property
    def uid(self) -> str: ...


def reader[T: Keyed](type: type[T]) -> Callable[[Json], T]:
    return msgspec.json.Decoder(type).decode


def _in_pod_group(pod_groups: Store[PodGroup], pod: Pod) -> Pod:
    key = pod.template.lifecycle.pod_group
    return joined(pod, pod_groups.get(key)) if key else pod


class _PodStore(Store[Pod]):
    def __init__(self, pod_groups: Store[PodGroup]) -> None:
        super().__init__(PODS, lambda json: _in_pod_group(pod_groups, read_pod(json)))
        self._pod_groups = pod_groups

    def replace(self, key: str, new: Pod | None) -> None:
        """Dicts keep a key's first string, so a changed pod takes those over and they are not kept twice."""
        if new and (old := self.get(key)) and old.uid == new.uid:
            new = msgspec.structs.replace(new, key=old.key, uid=old.uid)
        super().replace(key, new and _in_pod_group(self._pod_groups, new))


class View:
    def __init__(self, scheduler_names: tuple[str, ...] = SCHEDULER_NAMES) -> None:
        self.scheduler_names = scheduler_names
        self.stores: dict[str, Store[Any]] = {}
        self.namespaces = self._store(NAMESPACES, reader(Named))
        self.classes = self._store(CLASSES, reader(PriorityClass))
        self.nodes = self._store(NODES, read_node)
        self.pod_groups = self._store(POD_GROUPS, read_pod_group)
        self.pods: Store[Pod] = self.stores.setdefault(PODS.name, _PodStore(self.pod_groups))
        self.pdbs = self._store(PDBS, reader(DisruptionBudget))
        self.jobs = self._store(JOBS, read_job)
        self.deployments = self._store(DEPLOYMENTS, read_deployment)
        self.claims = self._store(
            Kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims"), reader(storage.Claim)
        )
        self.volumes = self._store(Kind("v1", "PersistentVolume", "persistentvolumes"), storage.read_volume)
        self.storage_classes = self._store(
            Kind(_STORAGE, "StorageClass", "storageclasses"), reader(storage.StorageClass)
        )
        self.csi_nodes = self._store(Kind(_STORAGE, "CSINode", "csinodes"), reader(storage.CsiNode))
        self.csi_drivers = self._store(Kind(_STORAGE, "CSIDriver", "csidrivers"), reader(storage.CsiDriver))
        self.capacities = self._store(
            Kind(_STORAGE, "CSIStorageCapacity", "csistoragecapacities"), reader(storage.StorageCapacity)
        )
        self.attachments = self._store(
            Kind(_STORAGE, "VolumeAttachment", "volumeattachments"), reader(storage.Attachment)
        )
        self.slices = self._store(SLICES, read_slice)
        self.device_classes = self._store(DEVICE_CLASSES, reader(DeviceClass))
        self.device_claims = self._store(DEVICE_CLAIMS, read_claim)
        self.claim_templates = self._store(CLAIM_TEMPLATES, read_claim_template)
        self.device_taint_rules = self._store(TAINT_RULES, reader(TaintRule))

        self.node_table = NodeTable()
        self.devices = DeviceTable(self.node_table)
        self.running = RunningTable(self.node_table)
        # The pods in our schedulers' queues, by UID.
        self.pending: dict[Template, dict[str, Pod]] = {}
        self.pending_gangs: dict[str, dict[str, Pod]] = {}
        self.nominated: dict[str, Pod] = {}
        self._pods_by_pod_group: dict[str, dict[str, Pod]] = {}
        self.most_running = 0
        self.pdb_index = PdbIndex()
        self.exhausted_pdbs: set[str] = set()

        self.nodes.indexers.append(self.node_table.replace)
        self.pods.indexers.append(weakly(self._index_pod))
        self.pod_groups.indexers.append(weakly(self._pod_group_changed))
        self.pdbs.indexers += [self.pdb_index.replace, weakly(self._index_pdb)]
        self.jobs.indexers.append(self.running.templates.units.job_changed)
        self.namespaces.indexers.append(weakly(self._namespace_changed))
        self.classes.indexers.append(weakly(self._rules_changed))
        self.slices.indexers.append(self.devices.slice_changed)
        self.device_taint_rules.indexers.append(self.devices.taint_rule_changed)
        self.device_claims.indexers.append(self.devices.claim_changed)
        self.device_classes.indexers += [weakly(self._device_classes_changed), weakly(self._rules_changed)]

    def _store[T: Keyed](self, kind: Kind, read: Callable[[Json], T]) -> Store[T]:
        store = self.stores[kind.name] = Store(kind, read)
        return store

    def copy_from(self, other: Self) -> None:
        """Fills an empty view. Objects are immutable and stay shared; each table copies its containers."""
        for name, store in self.stores.items():
            store.update(other.stores[name])
        self.node_table.copy_from(other.node_table)
        self.devices.copy_from(other.devices)
        self.running.copy_from(other.running)
        self.pdb_index.copy_from(other.pdb_index)
        self.pending, self.pending_gangs = copies(other.pending), copies(other.pending_gangs)
        self.nominated, self.exhausted_pdbs = other.nominated.copy(), other.exhausted_pdbs.copy()
        self._pods_by_pod_group = copies(other._pods_by_pod_group)
        self.most_running = other.most_running

    @property
    def device_stores(self) -> list[Store[Any]]:
        return [
            self.slices,
            self.device_classes,
            self.device_claims,
            self.claim_templates,
            self.device_taint_rules,
        ]

    def current(self, pod: PodIdentity) -> Pod | None:
        """The pod as it is now; None if it is gone, or another has taken its name."""
        now = self.pods.get(pod.key)
        return now if now and now.uid == pod.uid else None

    def namespace_labels(self, name: str) -> Labels:
        namespace = self.namespaces.get(name)
        return namespace.metadata.labels if namespace else {"kubernetes.io/metadata.name": name}

    def _index_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and (pod_group := old.template.lifecycle.pod_group):
            _unfile(self._pods_by_pod_group, pod_group, old)
        if new and (pod_group := new.template.lifecycle.pod_group):
            self._pods_by_pod_group.setdefault(pod_group, {})[new.uid] = new
        runs = new is not None and bool(new.node) and not new.finished
        if old and old.waiting:
            self.nominated.pop(old.uid, None)
            _unfile(self.pending, old.template, old)
            if gang := old.template.lifecycle.gang:
                _unfile(self.pending_gangs, gang.key, old)
        elif old and not (new and runs and new.uid == old.uid):
            self.running.drop(old.uid)
        if new and runs:
            self.running.put(new)
            self.most_running = max(self.most_running, len(self.running.rows))
        elif new and new.waiting and new.queued and new.waiting.scheduler in self.scheduler_names:
            self.pending.setdefault(new.template, {})[new.uid] = new
            if gang := new.template.lifecycle.gang:
                self.pending_gangs.setdefault(gang.key, {})[new.uid] = new
            if new.waiting.nominated:
                self.nominated[new.uid] = new

    def _pod_group_changed(self, old: PodGroup | None, new: PodGroup | None) -> None:
        pod_group = new or old
        assert pod_group
        for pod in list(self._pods_by_pod_group.get(pod_group.key, {}).values()):
            self.pods.put(pod)  # which joins it again

    def _index_pdb(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        pdb = new or old
        assert pdb
        self.exhausted_pdbs.discard(pdb.key)
        if new and not new.allowed:
            self.exhausted_pdbs.add(new.key)
        if not (old and new and old.spec.selector == new.spec.selector):
            self.running.templates.touch(pdb.metadata.namespace)

    def _namespace_changed(self, old: Named | None, new: Named | None) -> None:
        for namespace in filter(None, (new or old,)):
            self.running.templates.touch(namespace.name)

    def _device_classes_changed(self, old: object, new: object) -> None:
        self.devices.classes_changed(self.device_classes)

    def _rules_changed(self, old: object, new: object) -> None:
        self.running.templates.touch()


def _unfile(index: dict[Any, dict[str, Pod]], key: object, pod: Pod) -> None:
    pods = index.get(key, {})
    if pods.pop(pod.uid, None) and not pods:
        del index[key]
