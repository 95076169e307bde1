"""What decides how a pod would be made again. The operator's view has no need of it."""

import math
from functools import cached_property

import msgspec
from msgspec import Raw, field

from priority_operator.analysis.inputs.admission import DEFAULT_SCHEDULER, Request
from priority_operator.model import pod_wire
from priority_operator.model.placement import Taint, Toleration
from priority_operator.model.quantity import Quantity
from priority_operator.model.requests import Amounts, pod_requests
from priority_operator.model.store import Json
from priority_operator.model.unmodelled import unmodelled
from priority_operator.model.wire import Wire

UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoExecute")
NOT_TO_BE_SCHEDULED = Taint(UNREACHABLE.key, "NoSchedule")
DEFAULT_TOLERATION = 300  # seconds on an unreachable node, which admission gives a pod that sets none


class _Resources(Wire, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class _Container(Wire, frozen=True):
    resources: _Resources = _Resources()
    restart_policy: str = ""


class _Toleration(Toleration, frozen=True):
    toleration_seconds: int | None = None


class _Spec(Wire, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resources: _Resources | None = None
    priority_class_name: str = ""
    priority: int | None = None
    preemption_policy: str | None = None
    scheduler_name: str = DEFAULT_SCHEDULER
    node_name: str = ""
    tolerations: tuple[_Toleration, ...] = ()
    active_deadline_seconds: int | None = None


class _Fields(Wire, frozen=True):
    spec: dict[str, Raw] = field(name="f:spec", default={})


class _Manager(Wire, frozen=True):
    fields_v1: _Fields = _Fields()


class _Meta(Wire, frozen=True):
    managed_fields: tuple[_Manager, ...] = ()


class _Pod(Wire, frozen=True):
    metadata: _Meta = _Meta()
    spec: _Spec = _Spec()


class PodDetails:
    """Few are ever asked for, so each is decoded only then."""

    def __init__(self, json: Json) -> None:
        self.json = bytes(json)

    @cached_property
    def _pod(self) -> _Pod:
        return _decode(self.json)

    @cached_property
    def request(self) -> Request:
        """What admission filled in has no manager."""
        pod = self._pod
        spec, managers = pod.spec, pod.metadata.managed_fields
        written = {name for each in managers for name in each.fields_v1.spec}
        return Request(
            spec.priority_class_name if "f:priorityClassName" in written or not managers else "",
            spec.priority if "f:priority" in written else None,
            spec.preemption_policy if "f:preemptionPolicy" in written else None,
            spec.scheduler_name or DEFAULT_SCHEDULER,
            spec.node_name if "f:nodeName" in written else "",
        )

    @cached_property
    def stays_when_unreachable(self) -> float:
        """For how many seconds. The first toleration that matches decides."""
        for each in self._pod.spec.tolerations:
            if each.tolerates(UNREACHABLE):
                return math.inf if each.toleration_seconds is None else each.toleration_seconds
        return DEFAULT_TOLERATION

    @cached_property
    def limits(self) -> Amounts:
        """They add up as requests do."""

        def as_requests(containers: tuple[_Container, ...]) -> tuple[pod_wire.Container, ...]:
            return tuple(
                pod_wire.Container(
                    resources=pod_wire.Resources(each.resources.limits), restart_policy=each.restart_policy
                )
                for each in containers
            )

        spec = self._pod.spec
        limits = pod_wire.Spec(
            containers=as_requests(spec.containers),
            init_containers=as_requests(spec.init_containers),
            resources=pod_wire.Resources(spec.resources.limits) if spec.resources else None,
        )
        return pod_requests(limits, pod_wire.Status())

    @cached_property
    def unset(self) -> set[str]:
        """Such as `limits.cpu`, if a container lacks it. A quota on that refuses the pod."""
        spec = self._pod.spec
        return {
            f"{side}.{resource}"
            for each in (() if spec.resources else spec.containers + spec.init_containers)
            for side, amounts in (("requests", each.resources.requests), ("limits", each.resources.limits))
            for resource in ("cpu", "memory")
            if resource not in amounts
        }

    @cached_property
    def unmodelled(self) -> tuple[str, ...]:
        return unmodelled(self.json)

    @cached_property
    def terminating(self) -> bool:
        return self._pod.spec.active_deadline_seconds is not None


_decode = msgspec.json.Decoder(_Pod).decode
