"""PriorityClasses and PodDisruptionBudgets."""

from collections.abc import Mapping

from msgspec import field
from msgspec.structs import force_setattr

from priority_operator.model.selectors import Selector
from priority_operator.model.wire import Meta, Named, Wire, forget_labels

MANAGED_ANNOTATION = "priorityoperator.dev/preemption"


class _ClassAnnotations(Wire, frozen=True):
    preemption: str = field(name=MANAGED_ANNOTATION, default="")


class _ClassMeta(Meta, frozen=True):
    annotations: _ClassAnnotations = _ClassAnnotations()


class PriorityClass(Named, frozen=True):
    metadata: _ClassMeta = _ClassMeta()
    value: int = 0
    global_default: bool = False
    preemption_policy: str = "PreemptLowerPriority"

    @property
    def annotated(self) -> bool:
        return self.metadata.annotations.preemption == "managed"


class _BudgetSpec(Wire, frozen=True):
    selector: Selector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"

    def __post_init__(self) -> None:
        if self.selector and self.selector.too_large:
            force_setattr(self, "selector", self.selector.widened())


class _Condition(Wire, frozen=True):
    reason: str = ""


class _BudgetStatus(Wire, frozen=True):
    conditions: tuple[_Condition, ...] | None = None
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: dict[str, str] = {}


class DisruptionBudget(Named, frozen=True):
    spec: _BudgetSpec = _BudgetSpec()
    status: _BudgetStatus = _BudgetStatus()

    def __post_init__(self) -> None:
        forget_labels(self.metadata)

    def covers(self, namespace: str, labels: Mapping[str, str]) -> bool:
        selector = self.spec.selector
        return namespace == self.metadata.namespace and selector is not None and selector.matches(labels)

    @property
    def allowed(self) -> int:
        """How many evictions it allows. The Eviction API allows none until its status has caught up."""
        current = self.status.observed_generation >= self.metadata.generation
        return max(0, self.status.disruptions_allowed) if current else 0

    @property
    def unusable(self) -> bool:
        """Its controller cannot work out how many pods there should be, so it never allows an eviction."""
        return _Condition("SyncFailed") in (self.status.conditions or ())

    @property
    def is_met(self) -> bool:
        """Whether it has the healthy pods that it asks for, so that one more would allow an eviction."""
        current = self.status.observed_generation >= self.metadata.generation
        return current and self.status.current_healthy >= self.status.desired_healthy

    @property
    def frees_unready(self) -> bool:
        """Whether a pod that is not Ready may go without using up a disruption."""
        healthy = self.status.current_healthy >= self.status.desired_healthy > 0
        return healthy or self.spec.unhealthy_pod_eviction_policy == "AlwaysAllow"
