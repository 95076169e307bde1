"""ResourceClaims and their templates."""

from hashlib import blake2b
from sys import intern
from weakref import WeakValueDictionary

import msgspec
from msgspec import Raw

from priority_operator.model.devices.slices import API, DeviceSelector
from priority_operator.model.placement import Toleration
from priority_operator.model.selectors import NodeSelector
from priority_operator.model.store import Json, Kind
from priority_operator.model.wire import Wire, object_key

DEVICE_CLAIMS = Kind(API, "ResourceClaim", "resourceclaims", optional=True)
CLAIM_TEMPLATES = Kind(API, "ResourceClaimTemplate", "resourceclaimtemplates", optional=True)
FINALIZER = "resource.kubernetes.io/delete-protection"
# Of a claim's requests and constraints, as JSON. Real ones take under 2 KiB, and the API allows 1.5 MiB.
LARGEST_SPEC = 32 * 1024  # bytes
_NO_FIELDS, _NO_ITEMS = Raw(b"{}"), Raw(b"[]")


class _Strict(Wire, frozen=True, forbid_unknown_fields=True):
    """Any field that we do not know may change what is allocated."""


class Subrequest(_Strict, frozen=True):
    device_class_name: str
    name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()


class Request(_Strict, frozen=True):
    name: str
    exactly: Subrequest | None = None
    first_available: tuple[Subrequest, ...] = ()


class Constraint(_Strict, frozen=True):
    match_attribute: str
    requests: tuple[str, ...] = ()


class _Devices(_Strict, frozen=True):
    requests: Raw = _NO_ITEMS
    constraints: Raw = _NO_ITEMS
    config: Raw = _NO_ITEMS


class ClaimSpec(msgspec.Struct, frozen=True, eq=False, weakref=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    unmodelled: str = ""  # why it cannot be planned for, if it cannot


class Claim(msgspec.Struct, frozen=True):
    key: str
    spec: ClaimSpec
    allocated: bool = False
    devices: tuple[tuple[str, str], ...] = ()  # each as its "driver/pool" and its name
    reach: NodeSelector | None = None  # the nodes from which these can be used
    users: tuple[str, ...] = ()  # the UIDs that it is reserved for
    freed_with_users: bool = True  # its devices are freed once these pods have gone
    deleted: bool = False


class ClaimTemplate(msgspec.Struct, frozen=True):
    key: str
    spec: ClaimSpec


class _Spec(Wire, frozen=True):
    devices: Raw = _NO_FIELDS


class _Result(Wire, frozen=True):
    driver: str
    pool: str
    device: str
    admin_access: bool = False


class _Results(Wire, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(Wire, frozen=True):
    devices: _Results = _Results()
    node_selector: NodeSelector | None = None


class _Consumer(Wire, frozen=True):
    resource: str
    uid: str


class _Status(Wire, frozen=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()


class _Meta(Wire, frozen=True):
    """Without the labels, of which a tenant can give thousands."""

    name: str = ""
    namespace: str = ""
    deletion_timestamp: str | None = None
    finalizers: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return object_key(self.namespace, self.name)


class _Claim(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _TemplateSpec(Wire, frozen=True):
    spec: _Spec = _Spec()


class _Template(Wire, frozen=True):
    metadata: _Meta
    spec: _TemplateSpec = _TemplateSpec()


_decode = msgspec.json.Decoder(_Claim).decode
_specs = WeakValueDictionary[bytes, ClaimSpec]()


def read_claim(json: Json) -> Claim:
    wire = _decode(json)
    allocation, users = wire.status.allocation or _Allocation(), wire.status.reserved_for
    return Claim(
        wire.metadata.key,
        _shared_spec(wire.spec.devices),
        wire.status.allocation is not None,
        tuple(
            (intern(f"{each.driver}/{each.pool}"), intern(each.device))
            for each in allocation.devices.results
            if not each.admin_access
        ),
        allocation.node_selector,
        tuple(each.uid for each in users),
        # The controller manager undoes only the scheduler's allocations, and only as their last pod goes.
        FINALIZER in wire.metadata.finalizers and {each.resource for each in users} == {"pods"},
        wire.metadata.deletion_timestamp is not None,
    )


def read_claim_template(json: Json) -> ClaimTemplate:
    wire = msgspec.json.decode(json, type=_Template)
    return ClaimTemplate(wire.metadata.key, _shared_spec(wire.spec.spec.devices))


def _shared_spec(json: Raw) -> ClaimSpec:
    """A template and the claims made from it share one, for as long as any of them exists."""
    key = blake2b(memoryview(json), digest_size=16).digest()
    return _specs.get(key) or _specs.setdefault(key, _read_spec(json))


def _read_spec(json: Raw) -> ClaimSpec:
    try:
        devices = msgspec.json.decode(json, type=_Devices)
        if len(devices.requests) + len(devices.constraints) > LARGEST_SPEC:
            return ClaimSpec(unmodelled=f"a claim whose requests take over {LARGEST_SPEC // 1024} KiB")
        return ClaimSpec(
            msgspec.json.decode(devices.requests, type=tuple[Request, ...] | None) or (),
            msgspec.json.decode(devices.constraints, type=tuple[Constraint, ...]),
        )
    except msgspec.ValidationError as error:
        _, unknown, name = str(error).partition("unknown field `")
        return ClaimSpec(unmodelled=f"a claim with {name.partition('`')[0]}" if unknown else str(error))
