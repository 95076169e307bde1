"""What a pod asks of devices, with its claims and their classes looked up."""

from typing import NamedTuple

import msgspec

from priority_operator.model.devices.claims import Claim, ClaimSpec, Constraint, Request, Subrequest
from priority_operator.model.devices.slices import API
from priority_operator.model.placement import Toleration
from priority_operator.model.pods import Template
from priority_operator.model.view import View
from priority_operator.planner.reasons import Reason

ALL = 0  # as a count


class Choice(NamedTuple):
    """A request, or one of its alternatives."""

    names: tuple[str, str]  # by which a constraint may refer to it
    selectors: tuple[str, ...]
    devices: int
    admin_access: bool
    tolerations: tuple[Toleration, ...]


class Need(msgspec.Struct, frozen=True, cache_hash=True):
    """That of one claim."""

    requests: tuple[tuple[Choice, ...], ...]
    constraints: tuple[Constraint, ...]


class Want(NamedTuple):
    need: Need
    claim: Claim | None = None  # None if it is yet to be made, and so the pod's alone
    resource: str = ""  # the extended resource for which it stands in, on nodes that have none


class Unmet(Exception):
    def __init__(self, reason: Reason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


def uses_devices(view: View, template: Template) -> bool:
    served = view.devices.served
    return bool(template.device_claims or (served and any(each in served for each in template.requests)))


def wants(view: View, template: Template) -> list[Want]:
    """Raises `Unmet` where no node could serve the pod."""
    found = []
    if template.device_claims and not view.device_classes:
        raise Unmet(Reason.DeviceNotModelled, f"device claims, with no DeviceClass of {API}")
    for each in dict.fromkeys(template.device_claims):
        claim = view.device_claims.get(f"{template.namespace}/{each.claim}")
        source = claim if each.claim else view.claim_templates.get(f"{template.namespace}/{each.template}")
        if not source or (claim and claim.deleted):
            raise Unmet(Reason.ClaimNotUsable)
        # What an allocated claim asked for no longer matters, unless its devices are being freed.
        try:
            found.append(Want(_need(view, source.spec), claim))
        except Unmet:
            if not (claim and claim.allocated):
                raise
            found.append(Want(Need((), ()), claim))
    for resource, count in template.requests.items():
        if class_name := view.devices.served.get(resource):
            request = Request("", Subrequest(class_name, count=count))
            found.append(Want(_need(view, ClaimSpec((request,))), resource=resource))
    choices = [request for each in found for request in each.need.requests]
    if choices[1:] and any(each.admin_access for request in choices for each in request):
        raise Unmet(Reason.DeviceNotModelled, "adminAccess beside other requests")
    return found


def fewest_devices(view: View, template: Template) -> int:
    try:
        wanted = wants(view, template) if uses_devices(view, template) else ()
    except Unmet:
        return 0
    requests = (request for each in wanted for request in each.need.requests)
    return sum(min((each.devices or 1 for each in request), default=0) for request in requests)


def _need(view: View, spec: ClaimSpec) -> Need:
    if spec.unmodelled:
        raise Unmet(Reason.DeviceNotModelled, spec.unmodelled)
    requests = (
        tuple(_choice(view, request, each) for each in (request.exactly, *request.first_available) if each)
        for request in spec.requests
    )
    return Need(tuple(requests), spec.constraints)


def _choice(view: View, request: Request, asked: Subrequest) -> Choice:
    if asked.allocation_mode not in ("ExactCount", "All"):
        raise Unmet(Reason.DeviceNotModelled, f"allocationMode {asked.allocation_mode}")
    if not (device_class := view.device_classes.get(asked.device_class_name)):
        raise Unmet(Reason.NoDevice, f"there is no DeviceClass {asked.device_class_name}")
    return Choice(
        (request.name, f"{request.name}/{asked.name}"),
        tuple(each.cel.expression for each in (*device_class.spec.selectors, *asked.selectors)),
        ALL if asked.allocation_mode == "All" else max(1, asked.count),
        asked.admin_access,
        asked.tolerations,
    )
