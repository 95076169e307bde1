"""ResourceSlices and DeviceClasses."""

from collections.abc import Hashable, Iterable
from functools import cached_property, lru_cache
from sys import intern
from typing import Any

import msgspec
from msgspec import Raw, field

from priority_operator.model.placement import Taint
from priority_operator.model.quantity import Quantity
from priority_operator.model.selectors import NodeSelector
from priority_operator.model.store import Json, Kind
from priority_operator.model.wire import Named, Wire

API = "resource.k8s.io/v1"
SLICES = Kind(API, "ResourceSlice", "resourceslices", optional=True)
DEVICE_CLASSES = Kind(API, "DeviceClass", "deviceclasses", optional=True)

_MODELLED = {"name", "attributes", "capacity", "taints", "bindsToNode"}
_NOT_MODELLED = {
    "consumesCounters": "partitionable devices",
    "allowMultipleAllocations": "devices that are allocated in shares",
    **dict.fromkeys(("bindingConditions", "bindingFailureConditions"), "devices with binding conditions"),
    **dict.fromkeys(("nodeName", "nodeSelector", "allNodes"), "devices that each choose their nodes"),
}
_UNSET = (b"false", b"null", b"[]", b"{}")


class Attribute(Wire, frozen=True):
    """Exactly one is set."""

    number: int | None = field(name="int", default=None)
    flag: bool | None = field(name="bool", default=None)
    string: str | None = None
    version: str | None = None


class _Capacity(Wire, frozen=True):
    value: Quantity


class Device(msgspec.Struct, frozen=True):
    name: str
    driver: str
    attributes: dict[str, Attribute]  # by "domain/name", as is `capacity`
    capacity: dict[str, Quantity]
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

    @cached_property
    def bits(self) -> dict[str, int]:
        """A set of its devices is an integer with one bit for each."""
        return {device.name: 1 << index for index, device in enumerate(self.devices)}

    def bits_of(self, devices: Iterable[tuple[str, str]]) -> int:
        """Of those that are its own. Each is given as its pool and its name."""
        return sum({self.bits.get(name, 0) for pool, name in devices if pool == self.pool})

    @cached_property
    def unusual(self) -> list[tuple[int, Device]]:
        return [(index, each) for index, each in enumerate(self.devices) if each.taints or each.unmodelled]

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        return {}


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
        driver,
        {qualified(name): _attribute(bytes(value)) for name, value in attributes.items()},
        {qualified(name): each.value for name, each in capacity.items()},
        tuple(each for each in taints if each.effect in ("NoSchedule", "NoExecute")),
        _NOT_MODELLED.get(unknown[0], f"devices with {unknown[0]}") if unknown else "",
    )


@lru_cache(maxsize=1024)
def _attribute(json: bytes) -> Attribute:
    """Devices of one model share all but a few."""
    return msgspec.json.decode(json, type=Attribute)
