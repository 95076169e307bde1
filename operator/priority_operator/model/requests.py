"""What the scheduler reserves for a pod."""

import msgspec

from priority_operator.model import limits
from priority_operator.model.hashed import HashedAmounts
from priority_operator.model.pod_wire import Container, ContainerStatus, Spec, Status
from priority_operator.model.quantity import all_millis, scheduler_units
from priority_operator.model.sized_cache import SizedCache

Amounts = dict[str, int]

_BUILT_IN = ("pods", "cpu", "memory", "ephemeral-storage")
_CACHE_BYTES = 4 * 2**20  # of keys: the containers of several thousand workloads
_known = SizedCache[bytes, Amounts](_CACHE_BYTES)


def pod_requests(spec: Spec, status: Status) -> Amounts:
    """Cached for replicas, since working it out takes a third of the time to read a pod."""
    resizes = [each for each in status.conditions if each.type == "PodResizePending"]
    asked = spec.containers, spec.init_containers, spec.overhead, spec.resources
    given = (
        status.container_statuses,
        status.init_container_statuses,
        status.resources,
        status.allocated_resources,
    )
    key = msgspec.json.encode((asked, given, resizes))
    if known := _known.get(key):
        return known
    amounts = _requests(spec, status)
    if len(amounts) > limits.RESOURCE_NAMES:
        return HashedAmounts(amounts, listed=_BUILT_IN)
    return _known.keep(key, amounts, len(key))


def _requests(spec: Spec, status: Status) -> Amounts:
    statuses = {
        each.name: each
        for each in status.container_statuses + status.init_container_statuses
        if each.resources
    }
    refused = bool(statuses or status.resources) and any(
        each.type == "PodResizePending" and each.reason == "Infeasible" for each in status.conditions
    )

    def held_by(container: Container) -> Amounts:
        return _while_resizing(
            all_millis(container.resources.requests), statuses.get(container.name), refused
        )

    total: Amounts = {"pods": 1000}  # one pod, in thousandths like the rest
    for container in spec.containers:
        _add(total, held_by(container))

    sidecars: Amounts = {}
    start_up_peak: Amounts = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            _add(sidecars, held_by(container))
        else:
            # Of a resource that it does not name, the sidecars alone take no more than they will later.
            own = all_millis(container.resources.requests)
            _raise_to(start_up_peak, {name: amount + sidecars.get(name, 0) for name, amount in own.items()})
    _raise_to(_add(total, sidecars), start_up_peak)

    if spec.resources:
        for resource, amount in _while_resizing(all_millis(spec.resources.requests), status, refused).items():
            if resource in spec.resources.requests and resource.startswith(("cpu", "memory", "hugepages-")):
                total[resource] = amount
    return scheduler_units(_add(total, all_millis(spec.overhead)))


def _while_resizing(wanted: Amounts, status: ContainerStatus | Status | None, refused: bool) -> Amounts:
    """A resize holds the larger of old and new, unless the kubelet has refused it for good."""
    if status is None or status.resources is None:
        return wanted
    actual = _raise_to(all_millis(status.resources.requests), all_millis(status.allocated_resources))
    return actual if refused else _raise_to(actual, wanted)


def _add(total: Amounts, more: Amounts) -> Amounts:
    for resource, amount in more.items():
        total[resource] = total.get(resource, 0) + amount
    return total


def _raise_to(total: Amounts, floor: Amounts) -> Amounts:
    for resource, amount in floor.items():
        if amount > total.get(resource, 0):
            total[resource] = amount
    return total
