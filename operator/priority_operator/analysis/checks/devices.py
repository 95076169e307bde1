"""Where the model of devices falls short for a pod."""

from priority_operator.model.pods import Template
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.devices import devices
from priority_operator.planner.rules.node import suitable

_GAPS = {
    Reason.DeviceNotModelled: "{}",
    Reason.SelectorFails: "a device selector that fails ({})",
    Reason.SelectorsPending: "device selectors that were not evaluated, since its namespace's take too long",
}


def unmodelled_devices(draft: Draft, template: Template) -> str:
    """What it uses, on any node that suits it, for which nothing is evicted."""

    if not uses_devices(draft.cluster, template):
        return ""

    def compute() -> str:
        nodes = suitable(draft.nodes, template.placement)
        gaps = (
            each for each in devices(draft, template) if each.reason in _GAPS and each.excess[nodes].any()
        )
        return next((_GAPS[each.reason].format(each.detail) for each in gaps), "")

    shape = template.namespace, template.device_claims, template.placement, *template.requests
    return draft.memo(("unmodelled devices", *shape), compute)
