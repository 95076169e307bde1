"""Claims, volumes and the CSI objects that limit where a volume can be used."""

from msgspec import Raw, field, json
from msgspec.structs import force_setattr

from priority_operator.model.names import shortened
from priority_operator.model.pod_wire import Disks
from priority_operator.model.quantity import USUAL_LENGTH, Quantity, millis
from priority_operator.model.selectors import NO_LABELS_MATCH, NodeSelector, Requirement, Selector
from priority_operator.model.wire import Meta, Named, Wire, forget_labels, object_key

# Claims on a built-in provisioner are served, and counted, by its CSI successor.
_SUCCESSORS = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/vsphere-volume": "csi.vsphere.vmware.com",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
}


class _Annotations(Wire, frozen=True):
    bind_completed: str | None = field(name="pv.kubernetes.io/bind-completed", default=None)
    selected_node: str = field(name="volume.kubernetes.io/selected-node", default="")
    storage_class: str | None = field(name="volume.beta.kubernetes.io/storage-class", default=None)

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if text := getattr(self, name):
                force_setattr(self, name, shortened(text))


class _StorageMeta(Meta, frozen=True):
    annotations: _Annotations = _Annotations()


class _Phase(Wire, frozen=True):
    phase: str = ""


class _Requests(Wire, frozen=True):
    storage: Quantity = 0

    def __post_init__(self) -> None:
        if len(str(self.storage)) > USUAL_LENGTH:
            force_setattr(self, "storage", f"{millis(self.storage)}m")


class _Resources(Wire, frozen=True):
    requests: _Requests = _Requests()


class _ClaimSpec(Wire, frozen=True):
    access_modes: frozenset[str] = frozenset()
    storage_class_name: str = ""
    volume_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    selector: Selector = Selector()
    resources: _Resources = _Resources()

    def __post_init__(self) -> None:
        force_setattr(self, "volume_name", shortened(self.volume_name))
        if self.selector.too_large:  # so that no pod is evicted for a volume that might not do
            force_setattr(self, "selector", NO_LABELS_MATCH)


class Claim(Named, frozen=True):
    metadata: _StorageMeta = _StorageMeta()
    spec: _ClaimSpec = _ClaimSpec()
    status: _Phase = _Phase()

    def __post_init__(self) -> None:
        forget_labels(self.metadata)

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and self.metadata.annotations.bind_completed is not None

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.storage_class or self.spec.storage_class_name

    @property
    def size(self) -> int:
        return millis(self.spec.resources.requests.storage)


class _Csi(Wire, frozen=True):
    driver: str
    volume_handle: str


class _VolumeAffinity(Wire, frozen=True):
    required: NodeSelector | None = None


class _ClaimRef(Wire, frozen=True):
    namespace: str = ""
    name: str = ""


class _VolumeSpec(Wire, frozen=True):
    access_modes: tuple[str, ...] = ()
    storage_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_attributes_class_name: str = ""
    capacity: dict[str, Quantity] = {}
    claim_ref: _ClaimRef | None = None
    node_affinity: _VolumeAffinity = _VolumeAffinity()
    csi: _Csi | None = None


class Volume(Named, frozen=True):
    metadata: _StorageMeta = _StorageMeta()
    spec: _VolumeSpec = _VolumeSpec()
    status: _Phase = _Phase()
    attachment: tuple[str, str] | None = None  # its CSI driver and handle

    @property
    def size(self) -> int:
        return millis(self.spec.capacity.get("storage", 0))

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.storage_class or self.spec.storage_class_name

    @property
    def reserved_for(self) -> str:
        claim = self.spec.claim_ref
        return object_key(claim.namespace, claim.name) if claim else ""


class _BuiltInVolume(Wire, frozen=True):
    spec: Disks = Disks()


def read_volume(text: bytes | Raw) -> Volume:
    volume = json.decode(text, type=Volume)
    csi = volume.spec.csi
    attachment = (csi.driver, csi.volume_handle) if csi else json.decode(text, type=_BuiltInVolume).spec.disk
    return Volume(volume.metadata, volume.spec, volume.status, attachment)


class _Topology(Wire, frozen=True):
    match_label_expressions: tuple[Requirement, ...] = ()


class StorageClass(Named, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_Topology, ...] = ()

    @property
    def driver(self) -> str:
        return _SUCCESSORS.get(self.provisioner, self.provisioner)


class _Count(Wire, frozen=True):
    count: int | None = None


class _NodeDriver(Wire, frozen=True):
    name: str
    allocatable: _Count = _Count()


class _CsiNodeSpec(Wire, frozen=True):
    drivers: tuple[_NodeDriver, ...] | None = None


class CsiNode(Named, frozen=True):
    spec: _CsiNodeSpec = _CsiNodeSpec()


class _DriverSpec(Wire, frozen=True):
    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CsiDriver(Named, frozen=True):
    spec: _DriverSpec = _DriverSpec()


class StorageCapacity(Named, frozen=True):
    storage_class_name: str = ""
    node_topology: Selector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None

    @property
    def largest_volume(self) -> int:
        return millis(self.capacity if self.maximum_volume_size is None else self.maximum_volume_size)


class _AttachmentSource(Wire, frozen=True):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire, frozen=True):
    attacher: str = ""
    node_name: str = ""
    source: _AttachmentSource = _AttachmentSource()


class Attachment(Named, frozen=True):
    spec: _AttachmentSpec = _AttachmentSpec()
