"""The view together with our own three kinds."""

from functools import partial
from typing import Self

from priority_operator.model.objects import PriorityClass
from priority_operator.model.pods import Pod
from priority_operator.model.store import Store
from priority_operator.model.view import SCHEDULER_NAMES, View, reader
from priority_operator.model.weak import weakly
from priority_operator.policy.classes import defaults
from priority_operator.policy.ledger import Ledger
from priority_operator.policy.place_holders import held_for
from priority_operator.policy.policies import EvictionPolicy, PriorityPolicy, read_policy
from priority_operator.policy.record import PREEMPTIONS, Preemption
from priority_operator.policy.resources import (
    EVICTION_POLICIES,
    PRIORITY_POLICIES,
    EvictionSpec,
    PrioritySpec,
)

NAME = "priority-operator"
SCHEDULER_NAMES_ANNOTATION = "priorityoperator.dev/scheduler-names"  # on the Lease
NAME_LABEL = "app.kubernetes.io/name"


class Cluster(View):
    def __init__(self, home: str = NAME, scheduler_names: tuple[str, ...] = SCHEDULER_NAMES) -> None:
        super().__init__(scheduler_names)
        self.may_delete_pods = False  # the right that `overridePDBsAfter` needs
        self.home = home  # the operator's namespace
        self.priority_policies: Store[PriorityPolicy] = self._store(
            PRIORITY_POLICIES, partial(read_policy, PrioritySpec)
        )
        self.eviction_policies: Store[EvictionPolicy] = self._store(
            EVICTION_POLICIES, partial(read_policy, EvictionSpec)
        )
        self.preemptions = self._store(PREEMPTIONS, reader(Preemption))
        self.ledger = Ledger()
        self.open_records: dict[str, Preemption] = {}  # the stored records of plans in flight, by name
        self.global_default: PriorityClass | None = None
        # The first sign of it is kept: the scheduler's later writes must not prolong a wait.
        self.ungated_at: dict[str, float] = {}
        self.scheduler_preempted_at = 0.0  # the latest sign that its preemption plugin is on
        self.deleted_managed_classes: set[str] = set()  # those that we saw go, and that have not come back
        # What moves leave in the cluster, by the UID of the pod that moves.
        self.detached: dict[str, Pod] = {}
        self.place_holders: dict[str, Pod] = {}

        self.priority_policies.indexers.append(weakly(self._rules_changed))
        self.eviction_policies.indexers.append(weakly(self._rules_changed))
        self.preemptions.indexers += [
            self.ledger.follow,
            weakly(self._note_scheduler_record),
            weakly(self._note_open_record),
        ]
        self.classes.indexers += [weakly(self._find_default), weakly(self._note_deleted_class)]
        self.pods.indexers += [
            weakly(self._note_scheduler_verdict),
            weakly(self._note_gates),
            weakly(self._note_move),
        ]

    def fork(self) -> Cluster:
        """A copy that can be changed, or read in another thread. It has no observers."""
        copy = Cluster(self.home, self.scheduler_names)
        copy.copy_from(self)
        return copy

    def copy_from(self, other: Self) -> None:
        super().copy_from(other)
        self.ledger.copy_from(other.ledger)
        self.open_records, self.ungated_at = other.open_records.copy(), other.ungated_at.copy()
        self.may_delete_pods, self.global_default = other.may_delete_pods, other.global_default
        self.scheduler_preempted_at = other.scheduler_preempted_at
        self.deleted_managed_classes = other.deleted_managed_classes.copy()
        self.detached, self.place_holders = other.detached.copy(), other.place_holders.copy()

    def _find_default(self, old: PriorityClass | None, new: PriorityClass | None) -> None:
        if (old and old.global_default) or (new and new.global_default):
            self.global_default = next(iter(defaults(self.classes.values())), None)

    def _note_deleted_class(self, old: PriorityClass | None, new: PriorityClass | None) -> None:
        if new:
            self.deleted_managed_classes.discard(new.name)
        elif old and old.annotated:
            self.deleted_managed_classes.add(old.name)

    def _note_scheduler_verdict(self, old: Pod | None, new: Pod | None) -> None:
        if new and (waiting := new.waiting):
            it_nominated = waiting.since and waiting.nominated and not waiting.nominated_by_us
            if waiting.scheduler in self.scheduler_names and (waiting.scheduler_preempts or it_nominated):
                self.scheduler_preempted_at = max(self.scheduler_preempted_at, waiting.since)

    def _note_gates(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.waiting and not (new and new.waiting and new.uid == old.uid):
            self.ungated_at.pop(old.uid, None)
        if new and new.waiting and new.waiting.ungated_by:
            self.ungated_at.setdefault(new.uid, new.waiting.ungated_by)

    def _note_move(self, old: Pod | None, new: Pod | None) -> None:
        if old and self.detached:
            self.detached.pop(old.uid, None)
        if old and old.waiting and old.namespace == self.home:
            self.place_holders.pop(held_for(old), None)
        if new and new.template.lifecycle.detached and new.runs and new.template.owner_kind == "ReplicaSet":
            self.detached[new.uid] = new
        if new and new.waiting and new.namespace == self.home and (uid := held_for(new)):
            self.place_holders[uid] = new

    def _note_open_record(self, old: Preemption | None, new: Preemption | None) -> None:
        if old:
            self.open_records.pop(old.name, None)
        if new and new.spec.by == "Operator" and not (new.finished or new.observed):
            self.open_records[new.name] = new

    def _note_scheduler_record(self, old: Preemption | None, new: Preemption | None) -> None:
        if new and new.spec.by == "Scheduler":
            self.scheduler_preempted_at = max(self.scheduler_preempted_at, new.time)
