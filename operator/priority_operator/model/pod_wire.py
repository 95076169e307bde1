"""The parts of a Pod's JSON that we decode."""

from datetime import datetime
from typing import TYPE_CHECKING

from msgspec import Raw, defstruct, field
from msgspec.structs import astuple

from priority_operator.model.frameworks import ANNOTATIONS
from priority_operator.model.names import shortened
from priority_operator.model.placement import HostPort
from priority_operator.model.quantity import Quantity
from priority_operator.model.wire import Wire

CHECKPOINTED_AT = "priorityoperator.dev/checkpointed-at"
_NO_FIELDS = Raw(b"{}")
_NO_ITEMS = Raw(b"[]")
_ABSENT = Raw(b"")


class Resources(Wire, frozen=True):
    requests: dict[str, Quantity] = {}


class Container(Wire, frozen=True):
    name: str = ""
    image: Raw = _ABSENT
    env: Raw = _NO_ITEMS
    resources: Resources = Resources()
    ports: tuple[HostPort, ...] = ()
    restart_policy: str = ""


class ClaimSource(Wire, frozen=True):
    claim_name: str


class Disks(Wire, frozen=True):
    """Built-in disk types, which Kubernetes counts against their CSI successors' attach limits."""

    ebs: Raw = field(name="awsElasticBlockStore", default=_ABSENT)
    gce: Raw = field(name="gcePersistentDisk", default=_ABSENT)
    azure_disk: Raw = _ABSENT
    cinder: Raw = _ABSENT
    vsphere_volume: Raw = _ABSENT
    portworx_volume: Raw = _ABSENT

    @property
    def disk(self) -> tuple[str, str] | None:
        """The CSI driver and an identity for the disk."""
        for driver, source in (
            ("ebs.csi.aws.com", self.ebs),
            ("pd.csi.storage.gke.io", self.gce),
            ("disk.csi.azure.com", self.azure_disk),
            ("cinder.csi.openstack.org", self.cinder),
            ("csi.vsphere.vmware.com", self.vsphere_volume),
            ("pxd.portworx.com", self.portworx_volume),
        ):
            if source:
                return driver, shortened(str(source, "utf-8"))
        return None


class Volume(Disks, frozen=True):
    name: str = ""
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Raw = _ABSENT
    projected: Raw = _ABSENT


class SchedulingGroup(Wire, frozen=True):
    pod_group_name: str = ""


class DeviceClaimSource(Wire, frozen=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Spec(Wire, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    overhead: dict[str, Quantity] = {}
    resources: Resources | None = None
    node_name: str = ""
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = "PreemptLowerPriority"
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[Raw, ...] = ()
    scheduling_group: SchedulingGroup = SchedulingGroup()
    termination_grace_period_seconds: int = 30
    node_selector: Raw = _NO_FIELDS
    affinity: Raw = _NO_FIELDS
    tolerations: Raw = _NO_ITEMS
    topology_spread_constraints: Raw = _NO_ITEMS
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[DeviceClaimSource, ...] = ()


class Condition(Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class ContainerStatus(Wire, frozen=True):
    name: str = ""
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}


class Status(Wire, frozen=True):
    phase: str = "Pending"
    start_time: datetime | None = None
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}
    resource_claim_statuses: tuple[DeviceClaimSource, ...] = ()


class Owner(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool = False


class _FixedAnnotations(Wire, frozen=True):
    mirror: str | None = field(name="kubernetes.io/config.mirror", default=None)
    safe_to_evict: str = field(name="cluster-autoscaler.kubernetes.io/safe-to-evict", default="")
    do_not_disrupt: str = field(name="karpenter.sh/do-not-disrupt", default="")
    do_not_evict: str = field(name="karpenter.sh/do-not-evict", default="")
    checkpointed_at: str = field(name=CHECKPOINTED_AT, default="")
    index_failures: str = field(name="batch.kubernetes.io/job-index-failure-count", default="")

    @property
    def of_frameworks(self) -> tuple[str, ...]:
        """The value of each of `ANNOTATIONS`, or nothing if the pod has none of them."""
        values = astuple(self)[-len(ANNOTATIONS) :]
        return values if any(values) else ()


# One more field for each annotation that the table of frameworks names. All others are skipped undecoded.
if TYPE_CHECKING:
    Annotations = _FixedAnnotations
else:
    Annotations = defstruct(
        "Annotations",
        [(f"group{index}", str, field(name=name, default="")) for index, name in enumerate(ANNOTATIONS)],
        bases=(_FixedAnnotations,),
        frozen=True,
    )


class _OwnedFields(Wire, frozen=True):
    class_name: Raw = field(name="f:priorityClassName", default=_ABSENT)
    node_name: Raw = field(name="f:nodeName", default=_ABSENT)
    nomination: Raw = field(name="f:nominatedNodeName", default=_ABSENT)
    conditions: Raw = field(name="f:conditions", default=_NO_FIELDS)


class _Owned(Wire, frozen=True):
    spec: _OwnedFields = field(name="f:spec", default=_OwnedFields())
    status: _OwnedFields = field(name="f:status", default=_OwnedFields())


class Manager(Wire, frozen=True):
    manager: str = ""
    time: Raw = Raw(b"null")  # left undecoded, since only a few Pending pods need it
    owns: _Owned = field(name="fieldsV1", default=_Owned())


class PodMeta(Wire, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""
    labels: Raw = _NO_FIELDS
    annotations: Annotations = Annotations()
    owner_references: tuple[Owner, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    managed_fields: tuple[Manager, ...] = ()

    @property
    def class_was_defaulted(self) -> bool:
        """Admission writes a default class without an owner. With no owners on record we cannot tell."""
        for manager in self.managed_fields:
            if manager.owns.spec.class_name:
                return False
        return bool(self.managed_fields)

    @property
    def named_its_node(self) -> bool:
        """A binding writes the node without an owner."""
        for manager in self.managed_fields:  # noqa: SIM110 (a generator takes thrice as long, for every pod)
            if manager.owns.spec.node_name:
                return True
        return False


class PodWire(Wire, frozen=True):
    metadata: PodMeta = PodMeta()
    spec: Spec = Spec()
    status: Status = Status()
