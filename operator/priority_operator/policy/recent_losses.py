"""What each workload has lost to preemption in the last day."""

from priority_operator.model.indexes import copies
from priority_operator.policy.keyed_heap import KeyedHeap
from priority_operator.policy.record import Preemption, VictimRecord

WINDOW = 24 * 3600.0  # seconds; a day, so that a daily peak does not take the same victims each time


class RecentLosses:
    def __init__(self) -> None:
        # When each group or Job last stopped with a victim, by "namespace/Kind/name".
        self.stopped_at: dict[str, float] = {}
        self._stops: dict[str, dict[str, float]] = {}  # all such times, by the same key and by record
        self._totals: dict[str, tuple[float, int]] = {}
        self._counted: dict[str, Preemption] = {}
        self._by_age = KeyedHeap[str, float]()

    def copy_from(self, other: RecentLosses) -> None:
        self.stopped_at, self._stops = other.stopped_at.copy(), copies(other._stops)
        self._totals, self._counted = other._totals.copy(), other._counted.copy()
        self._by_age = other._by_age.copy()

    def add(self, record: Preemption) -> None:
        if record.status.evicted and not record.observed:
            self._counted[record.name] = record
            self._by_age.put(record.name, record.time)
            for victim in record.casualties:
                self._count(victim, 1)
            for job in _stopped_jobs(record):
                self._stops.setdefault(job, {})[record.name] = record.time
                self.stopped_at[job] = max(self.stopped_at.get(job, 0), record.time)

    def remove(self, name: str) -> None:
        if record := self._counted.pop(name, None):
            self._by_age.discard(name)
            for victim in record.casualties:
                self._count(victim, -1)
            for job in _stopped_jobs(record):
                del self._stops[job][name]
                if self._stops[job]:
                    self.stopped_at[job] = max(self._stops[job].values())
                else:
                    del self._stops[job], self.stopped_at[job]

    def at(self, now: float) -> dict[str, tuple[float, int]]:
        """Node-hours and pods, by "namespace/Kind/name"."""
        while self._by_age and self._by_age.first()[0] < now - WINDOW:
            self.remove(self._by_age.first()[1])
        return self._totals

    def _count(self, victim: VictimRecord, sign: int) -> None:
        if not (victim.placeholder or victim.starts_first):
            key = f"{victim.namespace}/{victim.owner}"
            work, pods = self._totals.pop(key, (0.0, 0))
            if pods + sign:
                self._totals[key] = max(0.0, work + sign * victim.lost_work), pods + sign


def _stopped_jobs(record: Preemption) -> set[str]:
    return {f"{victim.namespace}/{victim.job}" for victim in record.casualties if victim.job}
