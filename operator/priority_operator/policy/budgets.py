"""Eviction budgets over sliding windows."""

from collections import Counter
from typing import NamedTuple

from priority_operator.policy.cluster import Cluster
from priority_operator.policy.fields import seconds
from priority_operator.policy.ledger import Spend

DEFAULT_WINDOW = 300.0
DEFAULT_FLOOR = 50
DEFAULT_SHARE = 0.25


class Limit(NamedTuple):
    policy: str  # empty for the default cluster budget
    cluster_wide: bool
    max_evictions: int
    window: float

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
        default = max(DEFAULT_FLOOR, int(DEFAULT_SHARE * len(cluster.running)))
        limits.append(Limit("", True, default, DEFAULT_WINDOW))
    return limits


class Budgets:
    """What is left of each limit. Only an observing count includes plans that were merely recorded."""

    def __init__(self, cluster: Cluster, now: float, observing: bool = False) -> None:
        self.limits = limits_of(cluster)
        self._now = now
        start = now - max(limit.window for limit in self.limits)
        self._spends = [
            spend
            for spend in cluster.ledger.spends.values()
            if spend.time > start and (observing or not spend.observed)
        ]
        self._used: dict[tuple[Limit, int], int] = {}

    def spend(self, priority: int, policies_by_victim: list[tuple[str, ...]]) -> None:
        by_policy = Counter(policy for policies in policies_by_victim for policy in policies)
        spend = Spend(self._now, False, priority, len(policies_by_victim), by_policy)
        self._spends.append(spend)
        for limit, asker in self._used:
            self._used[limit, asker] += limit.charge(spend, asker)

    def left(self, limit: Limit, priority: int) -> int:
        if (limit, priority) not in self._used:
            self._used[limit, priority] = sum(limit.charge(each, priority) for each in self._within(limit))
        return limit.max_evictions - self._used[limit, priority]

    def returns_at(self, limit: Limit, priority: int) -> float:
        """When the oldest eviction leaves the window; 0 if there is none."""
        times = [min(each.time, self._now) for each in self._within(limit) if limit.charge(each, priority)]
        return min(times) + limit.window if times else 0

    def _within(self, limit: Limit) -> list[Spend]:
        return [spend for spend in self._spends if spend.time > self._now - limit.window]
