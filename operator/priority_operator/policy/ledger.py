"""What the operator has evicted, kept from its Preemption records so that it survives a restart.

It mirrors the stored records. In the operator, only the RecordKeeper tells it of a record ahead of that.
"""

from collections import Counter
from math import inf
from typing import NamedTuple

from priority_operator.model.indexes import copies
from priority_operator.policy.recent_losses import RecentLosses
from priority_operator.policy.record import Preemption

RETENTION_AGE = 7 * 24 * 3600.0  # seconds; a week covers every weekday's load, for `history`
RETENTION_COUNT = 5000  # records; about 15 MiB in each replica and in etcd
LONGEST_PAUSE = 24 * 3600.0  # seconds for which failed tries can pause a workload

Workload = tuple[str, str]  # a namespace, and a group or owner as "Kind/name"


class Spend(NamedTuple):
    """What one plan takes from the budgets."""

    time: float  # infinite while its evictions are under way
    observed: bool
    priority: int  # the preemptor's, as is the namespace
    evictions: int
    by_policy: Counter[str]
    namespace: str
    preemptor_budgets: tuple[str, ...] = ()  # the policies whose `asPreemptor.budget` it counts against

    @staticmethod
    def of(
        time: float, observed: bool, priority: int, policies: list[tuple[str, ...]], namespace: str = ""
    ) -> Spend:
        """Takes, for each victim, the policies that cover it."""
        by_policy = Counter(name for each in policies for name in each)
        return Spend(time, observed, priority, len(policies), by_policy, namespace)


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
        if known and known.progress > record.progress:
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
            spend = Spend.of(
                time, record.observed, spec.preemptor.priority, policies, spec.preemptor.namespace
            )
            self.spends[record.name] = spend._replace(preemptor_budgets=spec.preemptor_budgets)
            if record.room_unused:
                self.unbound.add(record.name)
        if record.bound:
            self.successes.setdefault(_workload(record), {})[record.name] = record
        elif record.finished and record.name in self.unbound and _spends_a_try(record):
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


def _spends_a_try(record: Preemption) -> bool:
    """Pods that were replaced first lost nothing. They count only if more moves would be in vain too."""
    return any(not each.starts_first or record.status.reason == "NotBound" for each in record.casualties)


def _workload(record: Preemption) -> Workload:
    return record.spec.preemptor.namespace, record.spec.group or record.spec.preemptor.owner
