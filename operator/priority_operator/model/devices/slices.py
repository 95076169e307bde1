"""ResourceSlices and DeviceClasses."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property, lru_cache
from sys import intern
from typing import NamedTuple

import msgspec
from msgspec import Raw

from priority_operator.model.devices.attributes import Attribute, Properties
from priority_operator.model.placement import Taint
from priority_operator.model.quantity import Quantity
from priority_operator.model.selectors import NodeSelector
from priority_operator.model.store import Json, Kind
from priority_operator.model.wire import Named, Wire

API = "resource.k8s.io/v1"
SLICES = Kind(API, "ResourceSlice", "resourceslices", optional=True)
DEVICE_CLASSES = Kind(API, "DeviceClass", "deviceclasses", optional=True)
BLOCKING_EFFECTS = ("NoSchedule", "NoExecute")  # a device taint with any other only informs

_MODELLED = {"name", "attributes", "capacity", "taints", "bindsToNode"}
_NOT_MODELLED = {
    "consumesCounters": "partitionable devices",
    "allowMultipleAllocations": "devices that are allocated in shares",
    **dict.fromkeys(("bindingConditions", "bindingFailureConditions"), "devices with binding conditions"),
    **dict.fromkeys(("nodeName", "nodeSelector", "allNodes"), "devices that each choose their nodes"),
}
_UNSET = (b"false", b"null", b"[]", b"{}")
_SHARED_ATTRIBUTES = 1024  # distinct values that are kept, so that devices can share them


class _Capacity(Wire, frozen=True):
    value: Quantity


class Device(msgspec.Struct, frozen=True):
    name: str
    properties: Properties
    taints: tuple[Taint, ...]
    unmodelled: str  # what it uses that is not modelled, if anything


class Restriction(NamedTuple):
    """Devices of a slice that only a request which tolerates these taints can have. If not modelled, none."""

    devices: int
    taints: tuple[Taint, ...]
    unmodelled: str


class Slice(msgspec.Struct, frozen=True, dict=True):
    key: str
    driver: str
    pool: str  # "driver/pool"
    generation: int
    pool_size: int  # in slices
    node: str  # empty if the devices are reached over a network
    reach: NodeSelector | None
    devices: tuple[Device, ...]

    @property
    def pool_name(self) -> str:
        return self.pool.partition("/")[2]

    @property
    def all_bits(self) -> int:
        """A set of its devices is an integer with one bit for each."""
        return (1 << len(self.devices)) - 1

    @cached_property
    def bits(self) -> dict[str, int]:
        """By the device's name."""
        return {device.name: 1 << index for index, device in enumerate(self.devices)}

    def bits_of(self, devices: Iterable[tuple[str, str]]) -> int:
        """Of those that are its own. Each is given as its pool and its name."""
        return sum({self.bits.get(name, 0) for pool, name in devices if pool == self.pool})

    @cached_property
    def restrictions(self) -> list[Restriction]:
        bits = defaultdict[tuple[tuple[Taint, ...], str], int](int)
        for index, device in enumerate(self.devices):
            if device.taints or device.unmodelled:
                bits[device.taints, device.unmodelled] |= 1 << index
        return [Restriction(devices, *cause) for cause, devices in bits.items()]


class _Expression(Wire, frozen=True):
    expression: str = ""


class DeviceSelector(Wire, frozen=True):
    cel: _Expression = _Expression()


class _ClassSpec(Wire, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class _Created(Wire, frozen=True):
    name: str = ""
    creation_timestamp: str | None = None


class DeviceClass(Wire, frozen=True):
    metadata: _Created = _Created()
    spec: _ClassSpec = _ClassSpec()

    @property
    def key(self) -> str:
        return self.metadata.name


class _Pool(Wire, frozen=True):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(Wire, frozen=True):
    driver: str
    pool: _Pool
    node_name: str = ""
    node_selector: NodeSelector | None = None
    devices: tuple[dict[str, Raw], ...] | None = None


class _Slice(Named, frozen=True, kw_only=True):
    spec: _SliceSpec


def read_slice(json: Json) -> Slice:
    wire = msgspec.json.decode(json, type=_Slice)
    spec, driver = wire.spec, intern(wire.spec.driver)
    return Slice(
        wire.name,
        driver,
        f"{driver}/{spec.pool.name}",
        spec.pool.generation,
        spec.pool.resource_slice_count,
        intern(spec.node_name),
        spec.node_selector,
        tuple(_device(driver, each) for each in spec.devices or ()),
    )


def _device(driver: str, fields: dict[str, Raw]) -> Device:
    def qualified(name: str) -> str:
        return intern(name if "/" in name else f"{driver}/{name}")

    attributes = msgspec.json.decode(fields.get("attributes", b"{}"), type=dict[str, Raw])
    capacity = msgspec.json.decode(fields.get("capacity", b"{}"), type=dict[str, _Capacity])
    taints = msgspec.json.decode(fields.get("taints", b"[]"), type=tuple[Taint, ...])
    unknown = sorted(name for name in fields.keys() - _MODELLED if bytes(fields[name]) not in _UNSET)
    return Device(
        intern(msgspec.json.decode(fields.get("name", b"null"), type=str)),
        Properties(
            driver,
            {qualified(name): _attribute(bytes(value)) for name, value in attributes.items()},
            {qualified(name): each.value for name, each in capacity.items()},
        ),
        tuple(each for each in taints if each.effect in BLOCKING_EFFECTS),
        _NOT_MODELLED.get(unknown[0], f"devices with {unknown[0]}") if unknown else "",
    )


@lru_cache(maxsize=_SHARED_ATTRIBUTES)
def _attribute(json: bytes) -> Attribute:
    """Devices of one model share all but a few."""
    return msgspec.json.decode(json, type=Attribute)
