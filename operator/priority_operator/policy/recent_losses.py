"""What each workload has lost to preemption in the last day."""

import heapq

from priority_operator.policy.record import Preemption, VictimRecord

WINDOW = 24 * 3600.0


class RecentLosses:
    def __init__(self) -> None:
        self._totals: dict[str, tuple[float, int]] = {}
        self._counted: dict[str, Preemption] = {}
        self._by_age: list[tuple[float, str]] = []

    def copy_from(self, other: RecentLosses) -> None:
        self._totals, self._counted = other._totals.copy(), other._counted.copy()
        self._by_age = other._by_age.copy()

    def add(self, record: Preemption) -> None:
        if record.status.evicted and not record.observed:
            self._counted[record.name] = record
            heapq.heappush(self._by_age, (record.time, record.name))
            for victim in record.casualties:
                self._count(victim, 1)
            if len(self._by_age) > 4 * len(self._counted) + 100:
                self._by_age = sorted((each.time, name) for name, each in self._counted.items())

    def remove(self, name: str) -> None:
        if record := self._counted.pop(name, None):
            for victim in record.casualties:
                self._count(victim, -1)

    def at(self, now: float) -> dict[str, tuple[float, int]]:
        """Node-hours and pods, by "namespace/Kind/name"."""
        while self._by_age and self._by_age[0][0] < now - WINDOW:
            self.remove(heapq.heappop(self._by_age)[1])
        return self._totals

    def _count(self, victim: VictimRecord, sign: int) -> None:
        if not victim.placeholder:
            key = f"{victim.namespace}/{victim.owner}"
            work, pods = self._totals.pop(key, (0.0, 0))
            if pods + sign:
                self._totals[key] = max(0.0, work + sign * victim.lost_work), pods + sign
