"""Pods, kept small: all that replicas have in common sits in one shared `Template`."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from hashlib import blake2b
from sys import intern
from typing import NamedTuple
from weakref import WeakValueDictionary

import msgspec

from priority_operator.model import limits
from priority_operator.model.deployments import DETACHED_SUFFIX, HASH_LABEL
from priority_operator.model.devices.table import CLASS_RESOURCE
from priority_operator.model.features import needed_features
from priority_operator.model.gates import ungated_by
from priority_operator.model.hashed import HashedAmounts, HashedLabels
from priority_operator.model.lifecycle import Lifecycle, Marks, marks_of, read_checkpoint, read_lifecycle
from priority_operator.model.names import shortened
from priority_operator.model.placement import Placement, read_placement
from priority_operator.model.pod_wire import PodMeta, PodWire
from priority_operator.model.requests import Amounts, pod_requests
from priority_operator.model.sized_cache import SizedCache
from priority_operator.model.unmodelled import unmodelled
from priority_operator.model.wire import Labels, Named

FIELD_MANAGER = "priority-operator"
# The reasons of a DisruptionTarget condition.
BY_SCHEDULER, BY_EVICTION, BY_OVERRIDE = "PreemptionByScheduler", "EvictionByEvictionAPI", "PreemptionPastPDB"
DEVICE_IS_HELD = "a device is held for a pod of equal or higher priority"
_UNSERVED = ("a DeviceClass as an extended resource, which this scheduler does not serve",)
_SHORTAGE = re.compile(r"Insufficient \S|Too many pods")
_MORE_THAN_ANY_NODE_HOLDS = 2**40  # pods
_LABEL_CACHE_BYTES = 2 * 2**20  # of JSON: the labels of about 4,000 workloads


class DeviceClaim(NamedTuple):
    """An entry of `spec.resourceClaims`, which names a claim or a template.

    For a Pending pod, `claim` is also set once a claim has been made from the template.
    """

    name: str  # within the pod
    claim: str
    template: str


class Template(msgspec.Struct, frozen=True, eq=False, weakref=True):
    namespace: str
    # JSON takes a third the memory of a dict, which counts where each pod has labels of its own.
    stored_labels: bytes | HashedLabels
    class_name: str
    class_was_defaulted: bool
    priority: int
    never_preempts: bool
    owner_kind: str  # empty with no controller; "Node" for a static pod
    do_not_evict: bool
    requests: Amounts
    placement: Placement
    claims: tuple[str, ...]
    disks: tuple[tuple[str, str], ...]
    lifecycle: Lifecycle
    device_claims: tuple[DeviceClaim, ...] = ()

    @property
    def labels(self) -> Mapping[str, str]:
        stored = self.stored_labels
        return _read_labels(stored) if isinstance(stored, bytes) else stored

    @property
    def too_many_volumes(self) -> bool:
        """If so, `claims` and `disks` list only some of them."""
        return len(self.claims) + len(self.disks) > limits.VOLUMES

    def limits_passed(self) -> Iterator[str]:
        if self.placement.over_limit:
            yield self.placement.over_limit
        if isinstance(self.requests, HashedAmounts):
            yield f"over {limits.RESOURCE_NAMES} resource names"
        if self.too_many_volumes:
            yield f"over {limits.VOLUMES} volume claims and disks"
        if len(self.device_claims) > limits.DEVICE_CLAIMS:
            yield f"over {limits.DEVICE_CLAIMS} device claims"


_decode_labels = msgspec.json.Decoder(Labels | None).decode
_known_labels = SizedCache[bytes, Labels](_LABEL_CACHE_BYTES)


def _read_labels(json: bytes) -> Labels:
    known = _known_labels.get(json)
    return _known_labels.keep(json, _decode_labels(json) or {}, len(json)) if known is None else known


class Waiting(msgspec.Struct, frozen=True, gc=False):
    """What only a pod without a node has."""

    gated: bool = False
    scheduler: str = "default-scheduler"
    version: int = 0  # its resourceVersion
    since: float = 0.0  # when the scheduler first found no node; 0 until then
    ungated_by: float = 0.0  # a moment by which its scheduling gates were gone, if it had any
    shortage: bool = False  # the scheduler says that some node lacks a resource
    scheduler_preempts: bool = False  # its message has a `preemption:` clause
    nominated: str = ""
    nominated_by_us: bool = False
    unmodelled: tuple[str, ...] = ()


class Pod(msgspec.Struct, frozen=True, gc=False):
    uid: str
    key: str  # "namespace/name"
    template: Template
    owner: str  # "Kind/name" of its controller
    node: str
    started: float  # its start on the node; before that, its binding or creation
    phase: str = "Running"
    ready: bool = True
    deadline: float = 0.0  # when its grace period ends, once it is being deleted
    disruption: str = ""  # the reason of its DisruptionTarget condition
    waiting: Waiting | None = None
    start_up: int = 0  # seconds from its start to Ready
    checkpointed: float = 0.0

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    def named(self, name: str) -> Pod:
        return msgspec.structs.replace(self, key=f"{self.namespace}/{name}")

    @property
    def namespace(self) -> str:
        return self.template.namespace

    @property
    def priority(self) -> int:
        return self.template.priority

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def queued(self) -> bool:
        """Whether it is some scheduler's to place now."""
        return bool(self.waiting and not self.waiting.gated and not self.deadline and not self.finished)

    @property
    def runs(self) -> bool:
        return bool(self.node and not self.deadline and not self.finished)

    @property
    def nominated(self) -> str:
        return self.waiting.nominated if self.waiting else ""

    @property
    def placed(self) -> bool:
        """Whether it has room on a node, or a reservation."""
        return bool(self.node or self.nominated)

    @property
    def workload(self) -> str:
        """Its controller as "Kind/name", or itself."""
        return self.template.lifecycle.workload.partition("/")[2] or f"Pod/{self.name}"


_decode, _encode = msgspec.json.Decoder(PodWire).decode, msgspec.json.Encoder().encode
_templates: WeakValueDictionary[bytes, Template] = WeakValueDictionary()


def read_pod(json: bytes | msgspec.Raw) -> Pod:
    try:
        return _pod(_decode(json), json)
    except ValueError as error:
        return _unreadable(json, error)


def _pod(wire: PodWire, json: bytes | msgspec.Raw) -> Pod:
    meta, status = wire.metadata, wire.status
    owner_kind = owner = ""
    for reference in meta.owner_references:
        if reference.controller:
            owner_kind = shortened(reference.kind)
            owner = intern(f"{owner_kind}/{shortened(reference.name)}")
    if meta.annotations.mirror is not None:
        owner_kind = "Node"
    elif owner_kind == "Node":  # anyone can name such an owner, and it must not pass for a static pod
        owner_kind = ""
    elif not owner and _is_detached(meta):  # it still serves its Deployment, and comes back
        owner_kind, owner = "ReplicaSet", intern(f"ReplicaSet/{shortened(meta.generate_name[:-1])}")
    ready, ready_at, disruption = False, None, ""
    started = status.start_time or meta.creation_timestamp
    for condition in status.conditions:
        if condition.type == "Ready":
            ready, ready_at = condition.status == "True", condition.last_transition_time
        elif not status.start_time and (condition.type, condition.status) == ("PodScheduled", "True"):
            started = condition.last_transition_time or started
        elif (condition.type, condition.status) == ("DisruptionTarget", "True"):
            disruption = intern(condition.reason)
    checkpoint = read_checkpoint(written) if (written := meta.annotations.checkpointed_at) else 0.0
    marks = marks_of(wire, owner, checkpoint)
    features = () if wire.spec.node_name else needed_features(json)
    key = f"{meta.namespace}/{meta.name}"
    template = _template(wire, owner_kind, marks, features)
    return Pod(
        meta.uid or key,
        key,
        template,
        owner,
        intern(wire.spec.node_name),
        _seconds(started),
        intern(status.phase),
        ready,
        _seconds(meta.deletion_timestamp),
        disruption,
        None if wire.spec.node_name else _waiting(wire, json, template),
        int((ready_at - started).total_seconds()) if ready_at and started else 0,
        checkpoint or 0.0,
    )


def _is_detached(meta: PodMeta) -> bool:
    labels = bytes(meta.labels) if meta.generate_name else b""
    if DETACHED_SUFFIX.encode() not in labels:
        return False
    return (_decode_labels(labels) or {}).get(HASH_LABEL, "").endswith(DETACHED_SUFFIX)


def _template(wire: PodWire, owner_kind: str, marks: Marks, features: tuple[str, ...] = ()) -> Template:
    meta, spec = wire.metadata, wire.spec
    notes = meta.annotations
    running = spec.containers + tuple(
        [each for each in spec.init_containers if each.restart_policy == "Always"]
    )
    rules = spec.node_selector, spec.affinity, spec.tolerations, spec.topology_spread_constraints
    ports = tuple([port for container in running for port in container.ports if port.host_port])
    claims: tuple[str, ...] = ()
    disks: tuple[tuple[str, str], ...] = ()
    for volume in spec.volumes:
        if volume.persistent_volume_claim:
            claims += (shortened(volume.persistent_volume_claim.claim_name),)
        elif volume.ephemeral:
            claims += (f"{meta.name}-{volume.name}",)
        elif not volume.projected and (disk := volume.disk):
            disks += ((disk[0], shortened(disk[1])),)
        if len(claims) + len(disks) > limits.VOLUMES:
            break  # one too many is enough to show it
    requests = pod_requests(spec, wire.status)
    device_claims = _device_claims(wire) if spec.resource_claims else ()
    traits = (
        intern(spec.priority_class_name),
        meta.class_was_defaulted,
        spec.priority,
        spec.preemption_policy == "Never",
        intern(owner_kind),
        notes.safe_to_evict == "false"
        or notes.do_not_disrupt not in ("", "false")
        or notes.do_not_evict == "true",
    )
    amounts = requests.content_hash() if isinstance(requests, HashedAmounts) else requests
    parts = meta.namespace, meta.labels, rules, ports, features, claims, disks, device_claims, amounts
    # A digest, since each pod of a StatefulSet or an indexed Job has a template, and so a key, of its own.
    key = blake2b(_encode((parts, marks, traits)), digest_size=16).digest()
    template = _templates.get(key)
    if template is None:
        stored_labels: bytes | HashedLabels
        if len(meta.labels) > limits.LABEL_BYTES:
            stored_labels = HashedLabels(labels := _decode_labels(meta.labels) or {})
        else:
            labels = _read_labels(stored_labels := bytes(meta.labels))
        lifecycle = read_lifecycle(meta.namespace, labels, marks)
        template = Template(
            intern(meta.namespace),
            stored_labels,
            *traits,
            requests,
            read_placement(rules, ports, features),
            claims,
            disks,
            lifecycle,
            device_claims,
        )
        _templates[key] = template
    return template


def _device_claims(wire: PodWire) -> tuple[DeviceClaim, ...]:
    made = {each.name: each.resource_claim_name for each in wire.status.resource_claim_statuses}
    return tuple(
        DeviceClaim(
            each.name,
            each.resource_claim_name or ("" if wire.spec.node_name else made.get(each.name, "")),
            each.resource_claim_template_name,
        )
        for each in wire.spec.resource_claims[: limits.DEVICE_CLAIMS + 1]
        if made.get(each.name) != ""  # the controller found that none is needed
    )


def _waiting(wire: PodWire, json: bytes | msgspec.Raw, template: Template) -> Waiting:
    since, message = 0.0, ""
    for each in wire.status.conditions:
        # A pod that is refused a held device is never called Unschedulable, as that device looks free.
        no_room = each.reason == "Unschedulable" or DEVICE_IS_HELD in each.message
        if (each.type, each.status) == ("PodScheduled", "False") and no_room:
            since, message = (
                _seconds(each.last_transition_time or wire.metadata.creation_timestamp),
                each.message,
            )
    verdict, clause, _ = message.partition("preemption:")
    return Waiting(
        gated=bool(wire.spec.scheduling_gates),
        scheduler=intern(shortened(wire.spec.scheduler_name)),
        version=int(wire.metadata.resource_version or 0),
        since=since,
        ungated_by=ungated_by(wire.metadata.managed_fields) if since else 0,
        shortage=bool(_SHORTAGE.search(verdict)),
        scheduler_preempts=bool(clause),
        nominated=wire.status.nominated_node_name,
        nominated_by_us=any(
            each.manager == FIELD_MANAGER and each.owns.status.nomination
            for each in wire.metadata.managed_fields
        ),
        unmodelled=unmodelled(json)
        + _UNSERVED * (f"Insufficient {CLASS_RESOURCE}" in verdict)
        + tuple(template.limits_passed()),
    )


def _unreadable(json: bytes | msgspec.Raw, error: ValueError) -> Pod:
    """Stands in for a pod we cannot read: it fills its node, so that no plan counts on room there."""
    meta = msgspec.json.decode(json, type=Named).metadata
    node = msgspec.json.decode(json).get("spec", {}).get("nodeName", "")
    empty = PodWire(PodMeta(namespace=meta.namespace))
    blank = _template(empty, "Node", marks_of(empty, "", 0))
    template = msgspec.structs.replace(blank, requests={"pods": _MORE_THAN_ANY_NODE_HOLDS})
    waiting = (
        None if node else Waiting(unmodelled=(f"a field that cannot be read ({shortened(str(error))})",))
    )
    return Pod(
        meta.uid or meta.key, f"{meta.namespace}/{meta.name}", template, "", node, 0.0, waiting=waiting
    )


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0.0
