"""What the operator has evicted, kept from its Preemption records so that it survives a restart."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from math import inf
from typing import NamedTuple

from priority_operator.model.pods import Pod
from priority_operator.policy.record import Preemption

MAX_TRIES = 3
TRIES_REMEMBERED = 24 * 3600.0
RETENTION_AGE = 7 * 24 * 3600.0
RETENTION_COUNT = 5000


class Spend(NamedTuple):
    time: float
    observed: bool
    priority: int
    evictions: int
    by_policy: Counter[str]


class Ledger:
    def __init__(self) -> None:
        self.records: dict[str, Preemption] = {}
        self.spends: dict[str, Spend] = {}
        self.failures: defaultdict[tuple[str, str], dict[str, Preemption]] = defaultdict(dict)
        self._successes: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)

    def follow(self, old: Preemption | None, new: Preemption | None) -> None:
        if new:
            self.note(new)
        elif old:
            self.forget(old.name)

    def note(self, record: Preemption) -> None:
        known = self.records.get(record.name)
        if known and known.finished and not record.finished:
            return  # the watch is behind what we know
        self.forget(record.name)
        self.records[record.name] = record
        if record.spec.by != "Operator":
            return
        casualties = record.casualties
        if casualties:
            by_policy = Counter(policy for victim in casualties for policy in victim.policies)
            time = record.time if record.finished or record.observed else inf
            priority = record.spec.preemptor.priority
            self.spends[record.name] = Spend(time, record.observed, priority, len(casualties), by_policy)
        if record.status.outcome in ("Bound", "BoundElsewhere"):
            self._successes[_workload(record)][record.name] = _finished_at(record)
        elif record.status.outcome in ("Failed", "Withdrawn") and casualties:
            self.failures[_workload(record)][record.name] = record

    def forget(self, name: str) -> None:
        if record := self.records.pop(name, None):
            self.spends.pop(name, None)
            for index in (self.failures, self._successes):
                index[_workload(record)].pop(name, None)
                if not index[_workload(record)]:
                    del index[_workload(record)]

    def tries_return_at(self, pod: Pod, now: float, served_after_all: Callable[[Preemption], bool]) -> float:
        """When a pod whose workload has run out of tries gets another; 0 if it has one left.

        Plans that were in flight together are one try, or a single scale-down would use them all up.
        """
        workload = (pod.namespace, pod.workload)
        if len(self.failures.get(workload, ())) < MAX_TRIES:
            return 0
        last_success = max(self._successes.get(workload, {}).values(), default=0)
        tries: list[float] = []
        for record in sorted(self.failures[workload].values(), key=_finished_at):
            counts = record.spec.preemptor.uid == pod.uid or record.time > last_success
            follows = not tries or record.spec.planned_at.timestamp() >= tries[-1]
            if (
                counts
                and follows
                and _finished_at(record) > now - TRIES_REMEMBERED
                and not served_after_all(record)
            ):
                tries.append(_finished_at(record))
        return tries[-MAX_TRIES] + TRIES_REMEMBERED if len(tries) >= MAX_TRIES else 0

    def expired(self, now: float, budget_windows: Iterable[float]) -> list[str]:
        """Records past the age or count limit that no budget or try count still needs, oldest first."""
        window = max(budget_windows)
        records = sorted(self.records.values(), key=lambda record: record.time)
        surplus = len(records) - RETENTION_COUNT
        names: list[str] = []
        for record in records:
            age = now - record.time
            if age < RETENTION_AGE and len(names) >= surplus:
                break
            spent = record.name in self.spends and age <= window
            tried = _workload(record) in self.failures and age <= TRIES_REMEMBERED
            if record.finished and not spent and not tried:
                names.append(record.name)
        return names


def _workload(record: Preemption) -> tuple[str, str]:
    return record.spec.preemptor.namespace, record.spec.preemptor.owner


def _finished_at(record: Preemption) -> float:
    return (record.status.finished_at or record.spec.planned_at).timestamp()
