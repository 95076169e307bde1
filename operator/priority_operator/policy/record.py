"""The Preemption kind: the lasting record of one plan."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from priority_operator.model.pods import Pod
from priority_operator.model.store import Kind
from priority_operator.model.wire import Meta as ObjectMeta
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


class MoveRecord(Wire, frozen=True):
    order: Annotated[
        Literal["ReplacementFirst", "EvictionFirst"],
        doc("Whether its replacement is available before it is evicted."),
    ]
    from_node: Annotated[str, doc("Its node. In a chain of moves, that is not the preemptor's.")]
    to_node: Annotated[str, doc("The place found for its replacement. The scheduler may pick another.")]


class VictimRecord(PodRecord, frozen=True):
    lost_work: Annotated[
        float,
        doc("The work lost with it, in node-hours. Of a job's victims, the first bears the job's loss."),
    ] = 0
    policies: Annotated[tuple[str, ...], doc("The EvictionPolicies that covered it.")] = ()
    pdb: Annotated[str, doc("The PodDisruptionBudget that covered it.")] = ""
    broke_pdb: Annotated[bool, doc("It was deleted although that budget allowed no disruption.")] = False
    job: Annotated[str, doc("The group or Job that stops with it, as Kind/name.")] = ""
    fails_job: Annotated[bool, doc("Its loss makes its Job fail.")] = False
    placeholder: Annotated[bool, doc("It only held spare capacity, and counts against no budget.")] = False
    move: Annotated[MoveRecord | None, doc("Set if it is moved, and not only evicted.")] = None

    @property
    def starts_first(self) -> bool:
        return self.move is not None and self.move.order == "ReplacementFirst"


class MovesFirstRecord(Wire, frozen=True):
    victim_count: Annotated[int, doc("How many victims that plan has.")] = 0
    move_count: Annotated[int, doc("How many of those are moved.")] = 0
    lost_work: Annotated[float, doc("Their lost work together, in node-hours.")] = 0
    delay_seconds: Annotated[float, doc("The pod's delay with that plan.")] = 0


class ShadowRecord(Wire, frozen=True):
    delay_seconds: Annotated[
        float, doc("How long the pod would have waited for a PDB, a policy or moves before it got room.")
    ] = 0
    waits_for: Annotated[str, doc("If the pod would have been left waiting, why, as a code such as PDB.")] = (
        ""
    )
    scheduler_waits: Annotated[bool, doc("The scheduler had found no room for the pod by then.")] = False
    moves_first: Annotated[
        MovesFirstRecord | None, doc("The plan under `asPreemptor.moves: First`, if any pod could move.")
    ] = None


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
    move_count: Annotated[int, doc("How many of those are moved.")] = 0
    lost_work: Annotated[float, doc("The victims' lost work together, in node-hours.")] = 0
    policies: Annotated[
        tuple[str, ...], doc("The EvictionPolicies that covered the preemptor or a victim.")
    ] = ()
    preemptor_budgets: Annotated[
        tuple[str, ...], doc("Those of them whose asPreemptor.budget these evictions count against.")
    ] = ()
    reason: Annotated[str, doc("Why this node and these victims.")] = ""
    shadow_of: Annotated[
        str, doc("For a shadow plan, the record of what the scheduler did instead, if anything.")
    ] = ""
    group: Annotated[str, doc("The preemptor's group, as Kind/name, if room was made for all of it.")] = ""
    plan: Annotated[str, doc("The same in the records of all members of that group's plan.")] = ""
    members: Annotated[int, doc("How many records the plan has: one for each preemptor.")] = 1
    shadow: Annotated[
        ShadowRecord | None,
        doc("Set in a shadow plan: what adoption would have done. Of several for a pod, the latest counts."),
    ] = None
    for_replacement: Annotated[
        bool,
        doc("Under Observe: the preemptor replaces an earlier victim. In a shadow plan it is no real pod."),
    ] = False


class PreemptionStatus(Status, frozen=True):
    outcome: Annotated[Outcome, doc("How the plan ended.")] = "InProgress"
    reason: Annotated[str, doc("Why the plan ended, as a code such as RoomTaken.")] = ""
    message: Annotated[str, doc("The outcome, for people.")] = ""
    evicted: Annotated[
        tuple[str, ...], doc("The UIDs of the victims whose eviction the cluster confirmed.")
    ] = ()
    unconfirmed: Annotated[
        tuple[str, ...], doc("The UIDs of victims that went unobserved, too long ago to learn by whose hand.")
    ] = ()
    room_used: Annotated[
        bool, doc("The pod was not bound, but another of equal or higher priority got the room.")
    ] = False
    room_needed_until: Annotated[
        Moment | None,
        doc("When the pod, or the one it replaced in a rollout, went, if within 10 minutes of the binding."),
    ] = None
    evicted_at: Annotated[Moment | None, doc("When the last victim was evicted.")] = None
    finished_at: Annotated[Moment | None, doc("When the outcome was known.")] = None


class RecordMeta(ObjectMeta, frozen=True):
    resource_version: str = ""


class Preemption(Named, frozen=True, kw_only=True):
    metadata: RecordMeta = RecordMeta()
    spec: PreemptionSpec
    status: PreemptionStatus = PreemptionStatus()

    def with_status(self, **fields: object) -> Preemption:
        return replace(self, status=replace(self.status, **fields))

    @property
    def progress(self) -> tuple[bool, bool, bool]:
        """Of two versions of a record, the later has the greater progress."""
        return self.finished, not self.evicting, self.status.room_used or bool(self.status.room_needed_until)

    @property
    def finished(self) -> bool:
        return self.status.outcome != "InProgress"

    @property
    def observed(self) -> bool:
        return self.spec.mode == "Observe"

    @property
    def is_shadow(self) -> bool:
        """Earlier releases set only `shadowOf`."""
        return bool(self.spec.shadow or self.spec.shadow_of)

    @property
    def casualties(self) -> tuple[VictimRecord, ...]:
        """The victims that were evicted, or that would have been under Observe."""
        if self.observed:
            return self.spec.victims
        evicted = set(self.status.evicted)
        return tuple(victim for victim in self.spec.victims if victim.uid in evicted)

    @property
    def evicting(self) -> bool:
        """Whether more of its victims may yet be evicted, or have been without its saying so."""
        return not (self.finished or self.observed or self.status.evicted_at)

    @property
    def bound(self) -> bool:
        return self.status.outcome in ("Bound", "BoundElsewhere")

    @property
    def room_unused(self) -> bool:
        """Whether no pod of the preemptor's priority or above is known to have got the room."""
        return not (self.bound or self.observed or self.status.room_used)

    @property
    def ended_at(self) -> float:
        return (self.status.finished_at or self.spec.planned_at).timestamp()

    @property
    def time(self) -> float:
        return (self.status.evicted_at or self.spec.planned_at).timestamp()


def group_name(pod: Pod) -> str:
    gang = pod.template.lifecycle.gang
    return gang.key.partition("/")[2] if gang else ""


def workload_names(pod: Pod) -> list[str]:
    """The names by which records know a preemptor's workload."""
    return list(filter(None, (pod.workload, group_name(pod))))
