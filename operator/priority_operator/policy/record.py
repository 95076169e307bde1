"""The Preemption kind: the lasting record of one plan."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from priority_operator.model.store import Kind
from priority_operator.model.wire import Named, Wire
from priority_operator.policy.fields import API_VERSION, Status, doc

PREEMPTIONS = Kind(API_VERSION, "Preemption", "preemptions")

Moment = Annotated[datetime, Meta(tz=True)]
Outcome = Literal["InProgress", "Bound", "BoundElsewhere", "Withdrawn", "Failed", "Observed"]


class PodRecord(Wire, frozen=True):
    namespace: Annotated[str, doc("The pod's namespace.")]
    name: Annotated[str, doc("The pod's name.")]
    uid: Annotated[str, doc("The pod's UID.")]
    owner: Annotated[str, doc("Its workload as Kind/name; Pod/name if it has no controller.")] = ""
    priority: Annotated[int, doc("The priority it was admitted with.")] = 0
    priority_class_name: Annotated[str, doc("Its class.")] = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class VictimRecord(PodRecord, frozen=True):
    lost_work: Annotated[
        float, doc("Its largest share of an average node times its run time, in node-hours.")
    ] = 0
    policies: Annotated[tuple[str, ...], doc("The EvictionPolicies that covered it.")] = ()
    pdb: Annotated[str, doc("The PodDisruptionBudget that covered it.")] = ""
    broke_pdb: Annotated[
        bool, doc("The scheduler deleted it although that budget allowed no disruption.")
    ] = False


class PreemptionSpec(Wire, frozen=True):
    preemptor: Annotated[PodRecord, doc("The pod that needed room.")]
    planned_at: Annotated[Moment, doc("When the plan was made.")]
    by: Annotated[Literal["Operator", "Scheduler"], doc("Who chose the victims.")] = "Operator"
    mode: Annotated[Literal["Enforce", "Observe"], doc("Observe marks a plan that was only recorded.")] = (
        "Enforce"
    )
    node: Annotated[str, doc("Where the room was made. Empty if a shadow plan found no way.")] = ""
    victims: Annotated[tuple[VictimRecord, ...], doc("The pods chosen for eviction.")] = ()
    victim_count: Annotated[int, doc("How many victims were chosen.")] = 0
    lost_work: Annotated[float, doc("The victims' lost work together, in node-hours.")] = 0
    policies: Annotated[
        tuple[str, ...], doc("The EvictionPolicies that covered the preemptor or a victim.")
    ] = ()
    reason: Annotated[str, doc("Why this node and these victims.")] = ""
    shadow_of: Annotated[str, doc("For a shadow plan, the record of what the scheduler did instead.")] = ""


class PreemptionStatus(Status, frozen=True):
    outcome: Annotated[Outcome, doc("How the plan ended.")] = "InProgress"
    message: Annotated[str, doc("The outcome, for people.")] = ""
    evicted: Annotated[tuple[str, ...], doc("The UIDs of the victims that were really evicted.")] = ()
    evicted_at: Annotated[Moment | None, doc("When the last victim was evicted.")] = None
    finished_at: Annotated[Moment | None, doc("When the outcome was known.")] = None


class Preemption(Named, frozen=True, kw_only=True):
    spec: PreemptionSpec
    status: PreemptionStatus = PreemptionStatus()

    @property
    def finished(self) -> bool:
        return self.status.outcome != "InProgress"

    @property
    def observed(self) -> bool:
        return self.spec.mode == "Observe"

    @property
    def casualties(self) -> tuple[VictimRecord, ...]:
        """Until the outcome is written, any of the victims may have been evicted."""
        if self.observed or not self.finished:
            return self.spec.victims
        return tuple(victim for victim in self.spec.victims if victim.uid in self.status.evicted)

    @property
    def time(self) -> float:
        return (self.status.evicted_at or self.spec.planned_at).timestamp()
