"""Eviction budgets over sliding windows: the policies' hard caps, and the default brake on failure."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from priority_operator.policy.cluster import Cluster
from priority_operator.policy.fields import seconds
from priority_operator.policy.ledger import Spend
from priority_operator.policy.tries import room_was_used

DEFAULT_WINDOW = 300.0
DEFAULT_FLOOR = 50
DEFAULT_SHARE = 0.25


class Limit(NamedTuple):
    policy: str  # empty for the default budget
    cluster_wide: bool
    max_evictions: int
    window: float

    @property
    def hard(self) -> bool:
        """A plan must fit within a hard limit. Under the default budget it may start while any is left."""
        return bool(self.policy)

    def charge(self, spend: Spend, priority: int) -> int:
        """Evictions for lower priorities never use up the cluster budget of a higher one."""
        if self.cluster_wide:
            return spend.evictions if spend.priority >= priority else 0
        return spend.by_policy[self.policy]


def limits_of(cluster: Cluster) -> list[Limit]:
    limits = [
        Limit(name, cluster_wide, budget.max_evictions, seconds(budget.per))
        for name, policy in sorted(cluster.eviction_policies.items())
        for cluster_wide, budget in ((False, policy.spec.budget), (True, policy.spec.cluster_budget))
        if budget
    ]
    if not any(limit.cluster_wide for limit in limits):
        default = max(DEFAULT_FLOOR, int(DEFAULT_SHARE * cluster.most_running))
        limits.append(Limit("", True, default, DEFAULT_WINDOW))
    return limits


class Budgets:
    """What the records leave of each limit. Only an observing count includes plans under Observe."""

    def __init__(self, cluster: Cluster, now: float, observing: bool = False) -> None:
        self.limits = limits_of(cluster)
        self._cluster, self._now, self._observing = cluster, now, observing
        self._within: dict[Limit, list[Spend]] = {}
        self._used: dict[tuple[Limit, int], int] = {}

    def left(self, limit: Limit, priority: int, unrecorded: Iterable[Spend] = ()) -> int:
        if (limit, priority) not in self._used:
            self._used[limit, priority] = sum(limit.charge(each, priority) for each in self._spends(limit))
        planned = sum(limit.charge(each, priority) for each in unrecorded)
        return limit.max_evictions - self._used[limit, priority] - planned

    def returns_at(self, limit: Limit, priority: int) -> float:
        """When the oldest eviction leaves the window; 0 if there is none."""
        times = [min(each.time, self._now) for each in self._spends(limit) if limit.charge(each, priority)]
        return min(times) + limit.window if times else 0

    def _spends(self, limit: Limit) -> list[Spend]:
        if limit not in self._within:
            spends = self._cluster.ledger.spends.values() if limit.hard else self._unbound()
            start = self._now - limit.window
            self._within[limit] = [
                each for each in spends if each.time > start and (self._observing or not each.observed)
            ]
        return self._within[limit]

    def _unbound(self) -> Iterable[Spend]:
        """Evictions in flight, however old, and those in vain."""
        ledger = self._cluster.ledger
        for name in ledger.unbound:
            record, spend = ledger.records[name], ledger.spends[name]
            if not record.finished:
                yield spend._replace(time=inf)
            elif spend.time > self._now - DEFAULT_WINDOW and not room_was_used(self._cluster, record):
                yield spend
