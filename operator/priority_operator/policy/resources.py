"""The two policy kinds. `crds/` and the reference page are generated from these types."""

from typing import Annotated, Literal

from msgspec import Meta, field

from priority_operator.model.store import Kind
from priority_operator.policy.fields import (
    API_VERSION,
    ClassName,
    Duration,
    Invariant,
    LabelSelector,
    Status,
    Strict,
    doc,
    seconds,
)

PRIORITY_POLICIES = Kind(API_VERSION, "PriorityPolicy", "prioritypolicies")
EVICTION_POLICIES = Kind(API_VERSION, "EvictionPolicy", "evictionpolicies")

NamespaceSelector = Annotated[LabelSelector, doc("The namespaces covered. Missing or empty: all.")]


class PrioritySpec(Strict, frozen=True):
    mode: Annotated[
        Literal["Enforce", "Warn"],
        doc("Enforce refuses a pod that breaks the policy; Warn only warns."),
    ] = "Enforce"
    namespace_selector: NamespaceSelector = LabelSelector()
    allowed_classes: Annotated[
        Annotated[tuple[ClassName, ...], Meta(max_length=256)] | None,
        doc("The classes that pods may name besides the global default. Missing: any. Empty: none."),
    ] = None
    max_priority: Annotated[
        Annotated[int, Meta(ge=-(2**31), le=2**31 - 1)] | None,
        doc("The highest priority that pods may ask for. Missing: no limit."),
    ] = None
    default_class: Annotated[
        ClassName | None, doc("The class for pods that name none, in place of the global default.")
    ] = None

    invariants = (
        Invariant(
            "defaultClass",
            "add the default class to allowedClasses, or choose one that is listed there",
            "!(has(self.defaultClass) && has(self.allowedClasses)) || "
            "self.defaultClass in self.allowedClasses",
            lambda self: self.allowed_classes is None or self.default_class in (None, *self.allowed_classes),
        ),
    )


class PriorityStatus(Status, frozen=True):
    namespaces: Annotated[int, doc("How many namespaces the policy covers.")] = 0
    violations: Annotated[int, doc("How many running pods break the policy.")] = 0


class Budget(Strict, frozen=True):
    max_evictions: Annotated[int, Meta(ge=0, le=2**31 - 1), doc("The most evictions in any one window.")] = 50
    per: Annotated[Duration, doc("The length of the sliding window.")] = "5m"

    invariants = (
        Invariant(
            "per",
            "give a window longer than zero, such as 5m",
            "!has(self.per) || self.per.matches('[1-9]')",
            lambda self: seconds(self.per) > 0,
        ),
    )


Moves = Literal["Never", "WhenBlocked", "First"]  # the most cautious first


class AsPreemptor(Strict, frozen=True):
    wait_for: Annotated[
        Duration,
        doc("How long a pod must be unschedulable before room is made, so that an autoscaler can act."),
    ] = "0s"
    victims_from: Annotated[
        Literal["AnyNamespace", "SameNamespace"], doc("Where victims for the selected pods may come from.")
    ] = "AnyNamespace"
    override_pdbs_after: Annotated[
        Duration | None,
        doc(
            "How long PodDisruptionBudgets alone may block a pod before victims are deleted past them. "
            "Missing: for ever. The operator must be installed with the right to delete pods."
        ),
    ] = field(name="overridePDBsAfter", default=None)
    moves: Annotated[
        Moves | None,
        doc(
            "When pods are moved to make room for the selected ones. "
            "WhenBlocked: where nothing else would do, or a service would lose its last replica. "
            "First: also before evictions that lose work, "
            "if that adds at most 2 minutes. Missing: as other policies say, or else WhenBlocked."
        ),
    ] = None
    budget: Annotated[Budget | None, doc("A cap on evictions for the selected pods.")] = None


class AsVictim(Strict, frozen=True):
    min_run_time: Annotated[Duration, doc("How long a pod runs before it can be evicted.")] = "0s"
    protected: Annotated[bool, doc("Never evict the selected pods.")] = False
    placeholder: Annotated[
        bool,
        doc("The selected pods only hold spare capacity: evicting them loses no work and spends no budget."),
    ] = False
    movable: Annotated[
        bool | None,
        doc(
            "True: the selected pods may be moved for a pod of equal priority too, and are evicted first if "
            "their replacements cannot start first. False: never. "
            "Missing: only a Deployment's pods, and only for a higher priority."
        ),
    ] = None
    max_grace_period: Annotated[
        Duration | None,
        doc("The most time to stop that the operator gives the selected pods. Missing: their grace period."),
    ] = None
    ignore_pdbs: Annotated[
        bool,
        doc(
            "The selected pods' PodDisruptionBudgets shield nothing. "
            "The operator must be installed with the right to delete pods."
        ),
    ] = field(name="ignorePDBs", default=False)

    invariants = (
        Invariant(
            "maxGracePeriod",
            "give a period longer than zero, such as 2m",
            "!has(self.maxGracePeriod) || self.maxGracePeriod.matches('[1-9]')",
            lambda self: self.max_grace_period is None or seconds(self.max_grace_period) > 0,
        ),
    )


class EvictionSpec(Strict, frozen=True):
    mode: Annotated[
        Literal["Enforce", "Observe"],
        doc("Observe plans and records, but evicts nothing for or of the selected pods."),
    ] = "Enforce"
    namespace_selector: NamespaceSelector = LabelSelector()
    pod_selector: Annotated[LabelSelector, doc("The pods covered. Missing or empty: all.")] = LabelSelector()
    as_preemptor: Annotated[AsPreemptor, doc("How room is made for the selected pods.")] = AsPreemptor()
    as_victim: Annotated[AsVictim, doc("How the selected pods are shielded.")] = AsVictim()
    budget: Annotated[Budget | None, doc("A cap on evictions of the selected pods.")] = None
    cluster_budget: Annotated[
        Budget | None,
        doc(
            "A cap on all evictions, whatever the selectors. "
            "It replaces the default budget, which counts only evictions that have led to no binding."
        ),
    ] = None

    @property
    def deletes_pods(self) -> bool:
        return bool(self.as_preemptor.override_pdbs_after or self.as_victim.ignore_pdbs)


class EvictionStatus(Status, frozen=True):
    pods: Annotated[int, doc("How many running pods the policy covers.")] = 0
