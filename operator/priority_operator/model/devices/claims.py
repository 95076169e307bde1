"""ResourceClaims and their templates."""

from functools import lru_cache
from sys import intern

import msgspec
from msgspec import Raw

from priority_operator.model.devices.slices import API, DeviceSelector
from priority_operator.model.placement import Toleration
from priority_operator.model.selectors import NodeSelector
from priority_operator.model.store import Json, Kind
from priority_operator.model.wire import Meta, Wire

DEVICE_CLAIMS = Kind(API, "ResourceClaim", "resourceclaims", optional=True)
CLAIM_TEMPLATES = Kind(API, "ResourceClaimTemplate", "resourceclaimtemplates", optional=True)
FINALIZER = "resource.kubernetes.io/delete-protection"
_NO_FIELDS = Raw(b"{}")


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
    requests: tuple[Request, ...] | None = None
    constraints: tuple[Constraint, ...] = ()
    config: Raw = _NO_FIELDS


class ClaimSpec(msgspec.Struct, frozen=True, cache_hash=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    unmodelled: str = ""


class Claim(msgspec.Struct, frozen=True):
    key: str
    spec: ClaimSpec
    allocated: bool = False
    devices: tuple[tuple[str, str], ...] = ()  # each as its "driver/pool" and its name
    reach: NodeSelector | None = None
    users: tuple[str, ...] = ()  # the UIDs that it is reserved for
    lets_go: bool = True  # its devices are freed once these pods have gone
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


class _Meta(Meta, frozen=True):
    finalizers: tuple[str, ...] = ()


class _Claim(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec = _Spec()
    status: _Status = _Status()


class _TemplateSpec(Wire, frozen=True):
    spec: _Spec = _Spec()


class _Template(Wire, frozen=True):
    metadata: Meta
    spec: _TemplateSpec = _TemplateSpec()


_decode = msgspec.json.Decoder(_Claim).decode


def read_claim(json: Json) -> Claim:
    wire = _decode(json)
    allocation, users = wire.status.allocation or _Allocation(), wire.status.reserved_for
    return Claim(
        wire.metadata.key,
        _spec(bytes(wire.spec.devices)),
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
    return ClaimTemplate(wire.metadata.key, _spec(bytes(wire.spec.spec.devices)))


@lru_cache(maxsize=1024)
def _spec(json: bytes) -> ClaimSpec:
    try:
        devices = msgspec.json.decode(json, type=_Devices)
    except msgspec.ValidationError as error:
        _, unknown, name = str(error).partition("unknown field `")
        return ClaimSpec(unmodelled=f"a claim with {name.partition('`')[0]}" if unknown else str(error))
    return ClaimSpec(devices.requests or (), devices.constraints)
