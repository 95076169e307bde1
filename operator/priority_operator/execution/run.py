"""The state of one plan while it is carried out. Only `step` changes it."""

from collections.abc import Mapping
from enum import Enum, auto

import msgspec

from priority_operator.execution.proofs import Proof
from priority_operator.planner.plan import Assignment, Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.policy.record import Preemption


class VictimState(Enum):
    Planned = auto()
    Sent = auto()  # its eviction may or may not have happened
    Evicted = auto()  # as the cluster has confirmed
    Gone = auto()  # someone else stopped it
    Refused = auto()
    Spared = auto()  # a plan with moves goes on without a victim that it no longer needs
    Unconfirmed = auto()  # gone, and the cluster no longer remembers how


class Starting(msgspec.Struct):
    """The run is new, or was resumed from its records. Its first checks have yet to be sent."""

    dry_run: bool = False  # admission may refuse a victim, which is better known before the first goes


class MakingRoom(msgspec.Struct):
    """It nominates its pods, checks its facts, writes its records and evicts."""

    rules_proof: Proof | None = None  # the classes, policies, nodes and claims that the plan rests on
    pods_proof: Proof | None = None  # the pods on its nodes
    last_check_took: float | None = None  # seconds
    pdbs_read: bool = False
    members_reviewed: int = 0  # a large gang is reviewed in parts
    batch_reviewed: tuple[Assignment, ...] = ()  # the members of its latest review
    # Rounds since the last eviction. Each has a limit, so that a plan cannot repeat them for ever.
    nominations: int = 0
    checks: int = 0
    # For a plan with moves:
    reviewed_at: float = 0
    adaptations: int = 0
    free_places: Mapping[str, int] = {}  # as its latest reviews found
    holds_sent: dict[str, float] = {}  # when, by the victim's UID


class Binding(msgspec.Struct):
    """No victim is left to evict. It waits for the victims to stop, and then for the scheduler."""

    since: float
    free_since: float  # when the last pod in `counts_on` was seen
    reviewed_at: float
    reconsider_at: float  # when next to ask for a way round victims that are slow to stop
    counts_on: frozenset[str] = frozenset()  # UIDs of the terminating pods whose room it waits for
    members_reviewed: int = 0


class Ended(msgspec.Struct):
    """Each victim's fate is known, and `Run.ending` says why it ended."""


type Phase = Starting | MakingRoom | Binding | Ended


class Nominations(msgspec.Struct, frozen=True):
    """Nominations that were sent, and that the pod watch has yet to show."""

    versions: dict[str, int]  # the resourceVersion that each pod must reach, by UID
    deadline: float
    sent_at: float | None  # None after a conflict: then the awaited change is someone else's, of unknown age


class Run(msgspec.Struct):
    plan: Plan
    victims: dict[str, VictimState]  # by UID
    started: float
    phase: Phase = msgspec.field(default_factory=Starting)
    # Once this is set, nothing more is evicted. The run ends when no victim is `Sent` any more.
    ending: Reason | None = None
    records: tuple[Preemption, ...] = ()  # one for each assignment, from just before they are written

    bound: dict[str, str] = {}  # the nodes of preemptors, by UID
    denied: dict[str, float] = {}  # as in `Unseen`
    sent: frozenset[str] = frozenset()  # victims for which this leader has sent an eviction
    doubted: frozenset[str] = frozenset()  # victims that an unanswered eviction may yet reach
    evicted_at: float | None = None  # its latest eviction
    moves: dict[str, float] = {}  # when each started, with the victim's detaching or its eviction, by UID
    undone_by: float | None = None  # how long a plan that is given up waits for its moves to be undone

    unseen_nominations: Nominations | None = None
    watch_proof: Proof | None = None  # a nomination came back through the pod watch, so that was not stalled
    paused_until: float | None = None
    failures: int = 0  # failed evictions and confirmations in a row

    def having(self, *states: VictimState) -> list[Victim]:
        return [each for each in self.plan.victims if self.victims[each.pod.uid] in states]

    def give_up(self, reason: Reason) -> None:
        """The first reason stands."""
        self.ending = self.ending or reason

    def pause(self, until: float) -> None:
        self.paused_until = max(until, self.paused_until or until)

    @property
    def ended(self) -> bool:
        return isinstance(self.phase, Ended)

    @property
    def awaits_binding(self) -> bool:
        return isinstance(self.phase, Binding)

    @property
    def evicting(self) -> bool:
        """Whether it may still evict, or may have done so without knowing."""
        open_states = (VictimState.Sent,) if self.ending else (VictimState.Sent, VictimState.Planned)
        return any(state in open_states for state in self.victims.values())


def new_run(plan: Plan, now: float, dry_run: bool = False) -> Run:
    return Run(plan, {each.pod.uid: VictimState.Planned for each in plan.victims}, now, Starting(dry_run))
