"""What the operator has evicted, kept from its Preemption records so that it survives a restart."""

from collections import Counter
from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from priority_operator.model.indexes import copies
from priority_operator.policy.recent_losses import RecentLosses
from priority_operator.policy.record import Preemption

RETENTION_AGE = 7 * 24 * 3600.0
RETENTION_COUNT = 5000
FAILURES_KEPT = 2 * 24 * 3600.0  # past the count limit too: longer than the longest pause

Workload = tuple[str, str]


class Spend(NamedTuple):
    time: float  # infinite while its evictions are under way
    observed: bool
    priority: int
    evictions: int
    by_policy: Counter[str]

    @staticmethod
    def of(time: float, observed: bool, priority: int, policies: list[tuple[str, ...]]) -> Spend:
        """Takes the policies over each victim."""
        return Spend(
            time, observed, priority, len(policies), Counter(name for each in policies for name in each)
        )


class Ledger:
    def __init__(self) -> None:
        self.records: dict[str, Preemption] = {}
        self.spends: dict[str, Spend] = {}  # by record
        self.recent_losses = RecentLosses()
        self.unbound: set[str] = set()  # the records with a spend whose pod has not been bound
        self.failures: dict[Workload, dict[str, Preemption]] = {}
        self.successes: dict[Workload, dict[str, Preemption]] = {}

    def copy_from(self, other: Ledger) -> None:
        self.recent_losses.copy_from(other.recent_losses)
        self.records, self.spends, self.unbound = (
            other.records.copy(),
            other.spends.copy(),
            other.unbound.copy(),
        )
        self.failures, self.successes = copies(other.failures), copies(other.successes)

    def follow(self, old: Preemption | None, new: Preemption | None) -> None:
        if new:
            self.note(new)
        elif old:
            self.forget(old.name)

    def note(self, record: Preemption) -> None:
        known = self.records.get(record.name)
        if known and (known.finished, not known.evicting) > (record.finished, not record.evicting):
            return  # the watch is behind what we know
        self.forget(record.name)
        self.records[record.name] = record
        self.recent_losses.add(record)
        spec = record.spec
        if spec.by != "Operator":
            return
        # A cap must hold whatever became of a victim, so those that may have been evicted count too.
        gone = {*record.status.evicted, *record.status.unconfirmed}
        everyone = record.evicting or record.observed
        policies = [
            each.policies for each in spec.victims if (everyone or each.uid in gone) and not each.placeholder
        ]
        if policies:
            time = inf if record.evicting else record.time
            self.spends[record.name] = Spend.of(time, record.observed, spec.preemptor.priority, policies)
            if record.room_unused:
                self.unbound.add(record.name)
        if record.bound:
            self.successes.setdefault(_workload(record), {})[record.name] = record
        elif record.finished and record.name in self.unbound and record.casualties:
            self.failures.setdefault(_workload(record), {})[record.name] = record

    def forget(self, name: str) -> None:
        if record := self.records.pop(name, None):
            self.recent_losses.remove(name)
            self.spends.pop(name, None)
            self.unbound.discard(name)
            for index in (self.failures, self.successes):
                records = index.get(_workload(record), {})
                if records.pop(name, None) and not records:
                    del index[_workload(record)]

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
            tried = _workload(record) in self.failures and age <= FAILURES_KEPT
            if record.finished and not spent and not tried:
                names.append(record.name)
        return names


def _workload(record: Preemption) -> Workload:
    return record.spec.preemptor.namespace, record.spec.group or record.spec.preemptor.owner
