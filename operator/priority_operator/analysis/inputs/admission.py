"""What a workload asks of the API server's priority admission, and when that refuses its pods."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from priority_operator.model.objects import PriorityClass
from priority_operator.policy.cluster import Cluster

DEFAULT_SCHEDULER = "default-scheduler"


class Request(NamedTuple):
    """As the author wrote it. Admission fills in what is missing."""

    class_name: str = ""
    priority: int | None = None
    preemption_policy: str | None = None
    scheduler_name: str = DEFAULT_SCHEDULER
    node_name: str = ""

    @classmethod
    def of(cls, spec: Mapping[str, Any]) -> Request:
        name, scheduler = spec.get("priorityClassName") or "", spec.get("schedulerName") or DEFAULT_SCHEDULER
        return cls(
            name, spec.get("priority"), spec.get("preemptionPolicy"), scheduler, spec.get("nodeName") or ""
        )


class Mismatch(NamedTuple):
    field: str
    message: str

    @property
    def fix(self) -> str:
        return f"remove {self.field} from the pod's spec; the class sets it"


def checked_against(cluster: Cluster, request: Request) -> PriorityClass | None:
    """A namespace's default class comes only after this check."""
    return cluster.classes.get(request.class_name) if request.class_name else cluster.global_default


def mismatches(request: Request, given: PriorityClass | None) -> Iterator[Mismatch]:
    if request.class_name and not given:
        return
    source, given = f"class {given.name}" if given else "a pod with no class", given or PriorityClass()
    for field, spelled, actual in (
        ("priority", request.priority, given.value),
        ("preemptionPolicy", request.preemption_policy, given.preemption_policy),
    ):
        if spelled not in (None, actual):
            yield Mismatch(field, f"pods are refused: they set {field}: {spelled}, but {source} has {actual}")


def scheduler_fix(name: str) -> str:
    return f"if it is a profile of kube-scheduler, add --scheduler-name={name} to the operator's names"
