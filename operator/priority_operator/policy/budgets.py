"""Eviction budgets over sliding windows: the policies' hard caps, and the default brake on failure."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from math import inf
from typing import Literal, NamedTuple, get_args

from priority_operator.policy.cluster import Cluster
from priority_operator.policy.fields import seconds
from priority_operator.policy.freed_room import room_of
from priority_operator.policy.ledger import Spend

# The default budget counts evictions that are in flight or were in vain, and stops a fault from doing more.
DEFAULT_WINDOW = 300.0  # seconds for which an eviction in vain counts
DEFAULT_SHARE = 0.25  # of the most pods that have run at once: a large burst passes, a runaway does not
DEFAULT_FLOOR = 50  # evictions; so that a small cluster can empty a node or two at once
# How much of it one namespace's evictions can take from the others. So one failing namespace stops only
# itself, and a fault that shows in two stops all.
DEFAULT_SHARE_PER_NAMESPACE = 0.5

# Whose evictions count: the selected pods', those for the selected pods, or all.
BudgetScope = Literal["pods", "preemptors", "cluster"]
_SCOPES: tuple[BudgetScope, ...] = get_args(BudgetScope)


class Limit(NamedTuple):
    policy: str  # empty for the default budget
    scope: BudgetScope
    max_evictions: int
    window: float

    @property
    def hard(self) -> bool:
        """A plan must fit within a hard limit. Under the default budget it may start while any is left."""
        return bool(self.policy)

    def charge(self, spend: Spend, priority: int) -> int:
        """Evictions for lower priorities never use up the cluster budget of a higher one."""
        if self.scope == "cluster":
            return spend.evictions if spend.priority >= priority else 0
        if self.scope == "preemptors":
            return spend.evictions if self.policy in spend.preemptor_budgets else 0
        return spend.by_policy[self.policy]

    def charges(self, spends: Iterable[Spend], priority: int) -> Counter[str]:
        """By the preemptor's namespace."""
        charges = Counter[str]()
        for each in spends:
            charges[each.namespace] += self.charge(each, priority)
        return charges

    def left(self, charges: Counter[str], namespace: str | None) -> int:
        """For a preemptor in this namespace. With None, every eviction counts in full."""
        if self.hard or namespace is None:
            return self.max_evictions - charges.total()
        most = int(DEFAULT_SHARE_PER_NAMESPACE * self.max_evictions)
        others = sum(min(count, most) for name, count in charges.items() if name != namespace)
        return self.max_evictions - charges[namespace] - others


def limits_of(cluster: Cluster) -> list[Limit]:
    limits = []
    for name, policy in sorted(cluster.eviction_policies.items()):
        spec = policy.spec
        for scope, budget in zip(
            _SCOPES, (spec.budget, spec.as_preemptor.budget, spec.cluster_budget), strict=True
        ):
            if budget:
                limits.append(Limit(name, scope, budget.max_evictions, seconds(budget.per)))
    if not any(limit.scope == "cluster" for limit in limits):
        default = max(DEFAULT_FLOOR, int(DEFAULT_SHARE * cluster.most_running))
        limits.append(Limit("", "cluster", default, DEFAULT_WINDOW))
    return limits


class Budgets:
    """What the records leave of each limit. Only an observing count includes plans under Observe.

    `unrecorded` is always what the plans that have no record yet will evict.
    """

    def __init__(self, cluster: Cluster, now: float, observing: bool = False) -> None:
        self.limits = limits_of(cluster)
        self._cluster, self._now, self._observing = cluster, now, observing
        self._within: dict[Limit, list[Spend]] = {}
        self._recorded: dict[tuple[Limit, int], Counter[str]] = {}

    def left(
        self, limit: Limit, priority: int, unrecorded: Iterable[Spend] = (), namespace: str | None = None
    ) -> int:
        if (limit, priority) not in self._recorded:
            self._recorded[limit, priority] = limit.charges(self._spends(limit), priority)
        charges = limit.charges(unrecorded, priority)
        charges.update(self._recorded[limit, priority])
        return limit.left(charges, namespace)

    def returns_at(
        self, limit: Limit, priority: int, unrecorded: Sequence[Spend] = (), namespace: str | None = None
    ) -> float:
        """When time alone will next allow an eviction more than now; 0 if it never will.

        Evictions in flight leave the default budget when their pod is bound, at a time that nobody knows.
        """
        spends = [*self._spends(limit), *(each._replace(time=inf) for each in unrecorded)]
        if limit.hard:  # evictions that are under way happen about now
            spends = [each._replace(time=min(each.time, self._now)) for each in spends]

        def left_after(moment: float) -> int:
            later = (each for each in spends if each.time > moment)
            return limit.left(limit.charges(later, priority), namespace)

        moments = sorted({each.time for each in spends} - {inf})
        index = bisect_left(moments, max(0, left_after(-inf)) + 1, key=left_after)
        return moments[index] + limit.window if index < len(moments) else 0

    def _spends(self, limit: Limit) -> list[Spend]:
        if limit not in self._within:
            spends = self._cluster.ledger.spends.values() if limit.hard else self._in_flight_or_in_vain()
            start = self._now - limit.window
            self._within[limit] = [
                each for each in spends if each.time > start and (self._observing or not each.observed)
            ]
        return self._within[limit]

    def _in_flight_or_in_vain(self) -> Iterable[Spend]:
        ledger = self._cluster.ledger
        for name in ledger.unbound:
            record, spend = ledger.records[name], ledger.spends[name]
            if not record.finished:
                yield spend._replace(time=inf)  # however old
            elif spend.time > self._now - DEFAULT_WINDOW and not room_of(self._cluster, record).serves_a_peer:
                yield spend
