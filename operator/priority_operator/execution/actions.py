"""What a step asks the driver to do, and the results with which the next step begins."""

from enum import Enum, auto
from typing import Any, NamedTuple

import msgspec

from priority_operator.model.pods import Pod
from priority_operator.planner.plan import Assignment, Plan, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.policy.record import Preemption


class Action(msgspec.Struct, frozen=True):
    pass


class Nominate(Action, frozen=True):
    """Gives the pod's new resourceVersion. It is a conflict if the pod is not as we last saw it."""

    pod: Pod
    node: str


class Verify(Action, frozen=True):
    """Reads from the server the rules, the nodes and perhaps the pods. Gives whether the view agrees."""

    assignments: tuple[Assignment, ...]
    with_pods: bool = False


class ReadPdbs(Action, frozen=True):
    """Gives them by key, as the server has them."""

    keys: tuple[str, ...]


class WriteRecord(Action, frozen=True):
    record: Preemption


class Review(Action, frozen=True):
    """Gives a `Verdict`, by `planner.review.why_withdraw` with the other plans in flight."""

    plan: Plan
    remaining: frozenset[str]
    closely: tuple[Assignment, ...]


class Verdict(NamedTuple):
    why_withdraw: Reason | None
    at: float


class Evict(Action, frozen=True):
    """A victim that goes past its PDB is deleted instead."""

    victim: Victim
    dry_run: bool = False


class Confirm(Action, frozen=True):
    """Gives whether the victim was evicted since its record was written; None if that cannot be learnt."""

    victim: Victim
    record: str


class WakeScheduler(Action, frozen=True):
    """Has it try the pods that wait for devices again."""


class Failure(Enum):
    Conflict = auto()  # the object is gone or has changed
    PDB = auto()
    Denied = auto()  # by admission
    WebhookDown = auto()
    Forbidden = auto()  # for want of a right
    Throttled = auto()
    NoAnswer = auto()  # the only failure after which the request may have taken effect


class Result(NamedTuple):
    action: Action
    started: float
    value: Any = None
    failure: Failure | None = None
    retry_after: float = 0
