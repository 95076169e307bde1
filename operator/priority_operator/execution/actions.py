"""What a step asks the driver to do, and the results with which the next step begins.

Each action stands beside its outcome. One that the API server refuses or does not answer gives `Failed`.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Pod
from priority_operator.planner.plan import Assignment, Plan, Victim
from priority_operator.planner.review import Verdict
from priority_operator.policy.record import Preemption


class Nominate(msgspec.Struct, frozen=True):
    """Fails with a conflict if the pod is not as we last saw it."""

    pod: Pod
    node: str


class Nominated(msgspec.Struct, frozen=True):
    pod: Pod
    version: int  # the pod's new resourceVersion


class Verify(msgspec.Struct, frozen=True):
    """Reads the rules, the nodes and perhaps the pods from the server, and compares them with the view."""

    assignments: tuple[Assignment, ...]
    with_pods: bool = False
    replacements: tuple[str, ...] = ()  # the keys of pods to compare too


class Verified(msgspec.Struct, frozen=True):
    view_agrees: bool
    with_pods: bool


class ReadPdbs(msgspec.Struct, frozen=True):
    keys: tuple[str, ...]


class PdbsRead(msgspec.Struct, frozen=True):
    pdbs: Mapping[str, DisruptionBudget]  # by key, as the server has them


class Review(msgspec.Struct, frozen=True):
    """Asks `planner.review.verdict_on`, with the other plans in flight."""

    plan: Plan
    remaining: frozenset[str]
    closely: tuple[Assignment, ...]
    started: frozenset[str] = frozenset()
    reconsider: bool = False


class Reviewed(msgspec.Struct, frozen=True):
    verdict: Verdict
    at: float


class Evict(msgspec.Struct, frozen=True):
    """A victim that goes past its PDB is deleted instead."""

    victim: Victim


class Evicted(msgspec.Struct, frozen=True):
    victim: Victim


class Confirm(msgspec.Struct, frozen=True):
    """Asks whether the victim was evicted since this record was written."""

    victim: Victim
    record: str


class Confirmed(msgspec.Struct, frozen=True):
    victim: Victim
    evicted: bool | None  # None if the server no longer remembers


class DryRun(msgspec.Struct, frozen=True):
    """Asks whether the Eviction API would accept this pod. It changes nothing."""

    pod: Pod


class Detach(msgspec.Struct, frozen=True):
    """Has the victim's ReplicaSet start its replacement. The victim runs on."""

    victim: Victim


class HoldPlace(msgspec.Struct, frozen=True):
    """Makes a place holder with the requests of this pod."""

    pod: Pod
    node: str
    against_equals: bool


class WriteRecord(msgspec.Struct, frozen=True):
    record: Preemption


class WakeScheduler(msgspec.Struct, frozen=True):
    """Has it try the pods that wait for devices again."""


class Done(msgspec.Struct, frozen=True):
    """The outcome of the five actions above, which have nothing more to tell."""


type Request = Nominate | Verify | ReadPdbs | Evict | Confirm | DryRun | Detach | HoldPlace | WriteRecord
type Action = Request | Review | WakeScheduler


class Failure(Enum):
    Conflict = auto()  # the object is gone or has changed
    PDB = auto()
    Denied = auto()  # by admission
    WebhookDown = auto()
    Forbidden = auto()  # the operator lacks a permission
    Throttled = auto()
    NoAnswer = auto()  # the only failure after which the request may have taken effect


class Failed(msgspec.Struct, frozen=True):
    request: Request
    failure: Failure
    retry_after: float | None = None  # seconds, if the server named any


type Outcome = Nominated | Verified | PdbsRead | Reviewed | Evicted | Confirmed | Done | Failed


class Result(NamedTuple):
    outcome: Outcome
    started: float
    took: float = 0  # seconds


class Wait(NamedTuple):
    """Nothing is to be done before this moment, unless the view has news for the run."""

    until: float


type Next = list[Action] | Wait
