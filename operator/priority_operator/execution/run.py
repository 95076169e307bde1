"""The state of one plan while it is carried out. Only `step` changes it."""

from enum import Enum, auto
from math import inf

import msgspec

from priority_operator.planner.plan import Assignment, Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.policy.record import Preemption


class Phase(Enum):
    New = auto()
    Preparing = auto()  # its room is being held, and what it rests on verified
    Evicting = auto()  # its records are written
    Binding = auto()  # it waits for the scheduler
    Ended = auto()


class VictimState(Enum):
    Planned = auto()
    Sent = auto()  # its eviction may or may not have happened
    Evicted = auto()  # as the cluster has confirmed
    Gone = auto()  # by another hand
    Refused = auto()
    Unconfirmed = auto()  # gone, and the cluster no longer remembers how


class Run(msgspec.Struct):
    plan: Plan
    victims: dict[str, VictimState]  # by UID
    started: float
    phase: Phase = Phase.New
    ending: Reason | None = None  # once it is set nothing more is evicted, and open questions are settled
    records: tuple[Preemption, ...] = ()  # one for each assignment
    dry_run: bool = False  # admission may refuse a victim, which is better known before the first goes
    wake_at: float = inf  # when to step again if nothing else happens

    bound: dict[str, str] = {}  # the nodes of preemptors, by UID
    denied: dict[str, float] = {}  # as in `Unseen`
    sent: frozenset[str] = frozenset()  # victims for which this leader has sent an eviction
    doubted: frozenset[str] = frozenset()  # victims that an unanswered eviction may yet reach
    evicted_at: float = 0

    # What the next eviction rests on
    awaited: dict[str, int] = {}  # versions of preemptors that the watch owes us
    awaited_until: float = 0
    nominated_at: float = -inf  # when the write began, if the awaited versions are our own
    watch_verified_at: float = -inf  # the whole pod watch, by such a write
    pods_verified_at: float = -inf  # only those that the plan rests on
    rules_verified_at: float = -inf
    pdbs_verified: bool = False
    reviewed: int = 0  # members held to every rule
    reviewed_closely: tuple[Assignment, ...] = ()  # in the review before a batch of evictions
    reviewed_at: float = -inf
    free_since: float = 0  # since when nothing that it counts on has been terminating

    # Retries
    not_before: float = 0
    failures: int = 0  # in a row
    nominations: int = 0  # rounds of them, and of verifications, since the last eviction
    verifications: int = 0

    def having(self, *states: VictimState) -> list[Victim]:
        return [each for each in self.plan.victims if self.victims[each.pod.uid] in states]

    @property
    def ended(self) -> bool:
        return self.phase is Phase.Ended

    @property
    def awaits_binding(self) -> bool:
        return self.phase is Phase.Binding

    @property
    def evicting(self) -> bool:
        """Whether it may still evict, or may have done so without knowing."""
        open_states = (VictimState.Sent,) if self.ending else (VictimState.Sent, VictimState.Planned)
        return any(state in open_states for state in self.victims.values())


def new_run(plan: Plan, now: float, dry_run: bool = False) -> Run:
    return Run(plan, {each.pod.uid: VictimState.Planned for each in plan.victims}, now, dry_run=dry_run)
