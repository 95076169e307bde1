"""Which Preemption records are old enough, or many enough, to be deleted."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from math import ceil

from priority_operator.policy.keyed_heap import KeyedHeap
from priority_operator.policy.ledger import LONGEST_PAUSE, RETENTION_AGE, RETENTION_COUNT, Ledger
from priority_operator.policy.record import Preemption

_VICTIMS_PER_RECORD = 10  # a record with more takes the memory of several, and counts as several
_TRIES_KEPT = 2 * LONGEST_PAUSE  # seconds; so a pause ends before the failures that caused it are deleted
_COUNT_WITH_TRIES = 2 * RETENTION_COUNT  # past this even those go, or one namespace could fill the memory


def expired(ledger: Ledger, now: float, budget_windows: Iterable[float]) -> list[str]:
    """The names of the records to delete. Never one that is open, or that a budget still counts."""
    window, tries = max(budget_windows), _needed_for_tries(ledger, now)
    kept = sorted(ledger.records.values(), key=lambda record: record.time)
    names: dict[str, None] = {}

    def deletable(record: Preemption) -> bool:
        counted = record.name in ledger.spends and now - record.time <= window
        return record.finished and not counted and record.name not in names

    names |= {each.name: None for each in kept if now - each.time >= RETENTION_AGE and deletable(each)}
    for limit, spared in ((RETENTION_COUNT, tries), (_COUNT_WITH_TRIES, set[str]())):
        kept = [each for each in kept if each.name not in names]
        candidates = [each for each in kept if deletable(each) and each.name not in spared]
        names |= dict.fromkeys(_surplus(kept, candidates, limit))
    return list(names)


def _needed_for_tries(ledger: Ledger, now: float) -> set[str]:
    """A workload's recent failures, and the latest success, which cancels those before it."""
    names = set()
    for workload, failures in ledger.failures.items():
        names |= {name for name, record in failures.items() if now - record.time <= _TRIES_KEPT}
        if successes := ledger.successes.get(workload):
            names.add(max(successes.values(), key=lambda each: each.ended_at).name)
    return names


def _surplus(kept: list[Preemption], candidates: list[Preemption], limit: int) -> list[str]:
    """Takes the oldest from the namespace that has most, so that it pushes out only its own records.

    A namespace that is within an equal share of the limit loses none.
    """
    sizes = Counter[str]()
    for record in kept:
        sizes[record.spec.preemptor.namespace] += _size(record)
    oldest_first = defaultdict[str, deque[Preemption]](deque)
    for record in candidates:
        oldest_first[record.spec.preemptor.namespace].append(record)
    largest = KeyedHeap[str, int]()
    for namespace in oldest_first:
        largest.put(namespace, -sizes[namespace])
    total, names = sizes.total(), []
    while total > limit and largest and sizes[namespace := largest.first()[1]] > limit / len(sizes):
        record = oldest_first[namespace].popleft()
        names.append(record.name)
        total -= _size(record)
        sizes[namespace] -= _size(record)
        if oldest_first[namespace]:
            largest.put(namespace, -sizes[namespace])
        else:
            largest.discard(namespace)
    return names


def _size(record: Preemption) -> int:
    return max(1, ceil(len(record.spec.victims) / _VICTIMS_PER_RECORD))
