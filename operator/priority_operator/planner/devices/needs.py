"""What a pod asks of devices, with its claims looked up."""

from typing import NamedTuple

from priority_operator.model import limits
from priority_operator.model.devices.claims import Claim
from priority_operator.model.devices.resolved import ResolvedSpec
from priority_operator.model.devices.slices import API
from priority_operator.model.pods import Template
from priority_operator.model.view import View
from priority_operator.planner.reasons import Reason

_NO_REQUESTS = ResolvedSpec()


class Need(NamedTuple):
    """One of a pod's claims, or an extended resource that a DeviceClass serves."""

    spec: ResolvedSpec
    claim: Claim | None = None  # None if it is yet to be made, and so the pod's alone
    resource: str = ""  # the extended resource for which it stands in, on nodes that have none


class Unmet(Exception):
    """No node could serve the pod."""

    def __init__(self, reason: Reason, detail: str = "") -> None:
        self.reason, self.detail = reason, detail


def uses_devices(view: View, template: Template) -> bool:
    served = view.devices.served
    return bool(template.device_claims or (served and any(each in served for each in template.requests)))


def needs_of(view: View, template: Template) -> list[Need]:
    """Raises `Unmet` where no node could serve the pod."""
    needs, resolver = [], view.devices.resolver
    if template.device_claims and not view.device_classes:
        raise Unmet(Reason.DeviceNotModelled, f"device claims, with no DeviceClass of {API}")
    if len(template.device_claims) > limits.DEVICE_CLAIMS:
        raise Unmet(Reason.DeviceNotModelled, f"over {limits.DEVICE_CLAIMS} device claims")
    for each in dict.fromkeys(template.device_claims):
        claim = view.device_claims.get(f"{template.namespace}/{each.claim}")
        source = claim if each.claim else view.claim_templates.get(f"{template.namespace}/{each.template}")
        if not source or (claim and claim.deleted):
            raise Unmet(Reason.ClaimNotUsable)
        spec = resolver.resolve(source.spec)
        if spec.unmodelled or spec.missing_class:
            # What an allocated claim asked for no longer matters.
            if not (claim and claim.allocated):
                raise _unmet(spec)
            spec = _NO_REQUESTS
        needs.append(Need(spec, claim))
    for resource, count in template.requests.items():
        if class_name := view.devices.served.get(resource):
            needs.append(Need(resolver.resolve_count(class_name, count), resource=resource))
    requests = [request for each in needs for request in each.spec.requests]
    if requests[1:] and any(each.admin_access for request in requests for each in request):
        raise Unmet(Reason.DeviceNotModelled, "adminAccess beside other requests")
    return needs


def fewest_devices(view: View, template: Template) -> int:
    try:
        needs = needs_of(view, template) if uses_devices(view, template) else ()
    except Unmet:
        return 0
    requests = (request for each in needs for request in each.spec.requests)
    return sum(min((each.amount or 1 for each in request), default=0) for request in requests)


def _unmet(spec: ResolvedSpec) -> Unmet:
    if spec.missing_class:
        return Unmet(Reason.NoDevice, f"there is no DeviceClass {spec.missing_class}")
    return Unmet(Reason.DeviceNotModelled, spec.unmodelled)
