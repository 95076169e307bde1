"""The cluster as it will be once every plan so far has played out.

A draft lies over the view without changing it, and is good only until the view next changes.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from priority_operator.model.arrays import Ints, Mask, totals
from priority_operator.model.placement import PodTerm
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.plan import Plan
from priority_operator.policy.budgets import Budgets
from priority_operator.policy.cluster import Cluster

T = TypeVar("T")
STUCK_AFTER = 30.0  # seconds past its grace period


def stuck(pod: Pod, now: float) -> bool:
    return 0 < pod.deadline < now - STUCK_AFTER


class Hold(NamedTuple):
    """Room promised to a Pending pod."""

    pod: Pod
    slot: int
    ours: bool


class Draft:
    def __init__(
        self,
        cluster: Cluster,
        now: float,
        plans: Iterable[Plan] = (),
        *,
        observing: bool = False,
        denied: Collection[str] = (),
        terminating_stay: bool = False,
    ) -> None:
        self.cluster, self.now, self.observing, self.denied = cluster, now, observing, denied
        self.nodes, self.running = cluster.node_table, cluster.running
        self.templates = self.running.templates
        self.plans: list[Plan] = []
        self.holds: dict[Template, dict[str, Hold]] = {}
        self.repelling_holds: defaultdict[tuple[PodTerm, str], dict[str, Hold]] = defaultdict(dict)
        self.pdb_spent: Counter[str] = Counter()
        self.staying: Mask = self.running.used.copy()
        self.leaving: list[int] = []
        self.terminating = [self.running.rows[uid] for uid in self.running.terminating]
        self._free: dict[str, Ints] = {}
        self._held: dict[str, defaultdict[int, Ints]] = {}
        self._memo: dict[Hashable, Any] = {}

        for row in self.terminating:
            if not terminating_stay and not stuck(self.running.pod(row), now):
                self.vacate(row)
        for pod in cluster.nominated.values():
            self.hold(pod, pod.nominated, ours=False)
        for plan in plans:
            self.add(plan)

    def add(self, plan: Plan) -> None:
        self.plans.append(plan)
        self.hold(plan.pod, plan.node)
        for victim in plan.victims:
            row = self.running.rows.get(victim.pod.uid)
            if row is not None and self.staying[row] and not self.running.pod(row).deadline:
                self.vacate(row)
                pdb = self.cluster.pdbs.get(victim.pdb)
                if pdb and victim.pod.name not in pdb.status.disrupted_pods:
                    self.pdb_spent[victim.pdb] += 1
        if "budgets" in self.__dict__:
            self._charge(self.budgets, plan)

    @cached_property
    def budgets(self) -> Budgets:
        budgets = Budgets(self.cluster, self.now, self.observing)
        for plan in self.plans:
            self._charge(budgets, plan)
        return budgets

    def _charge(self, budgets: Budgets, plan: Plan) -> None:
        if plan.victims and plan.record not in self.cluster.ledger.records:
            budgets.spend(plan.pod.priority, [victim.policies for victim in plan.victims])

    def vacate(self, row: int, gone: bool = True) -> None:
        self.staying[row] = not gone
        (self.leaving.append if gone else self.leaving.remove)(row)
        for resource, free in self._free.items():
            amount = self.running.pod(row).template.requests.get(resource, 0)
            free[self.running.node[row]] += amount if gone else -amount

    @contextmanager
    def without(self, plan: Plan) -> Iterator[list[int]]:
        """As `sparing`, and lifts the plan's hold too."""
        self.release(plan.pod)
        with self.sparing(plan) as rows:
            yield rows
        self.hold(plan.pod, plan.node)

    @contextmanager
    def sparing(self, plan: Plan) -> Iterator[list[int]]:
        """For a while, puts back a plan's victims that still run. Yields their rows."""
        rows = self.still_running(plan)
        for row in rows:
            self.vacate(row, gone=False)
        yield rows
        for row in rows:
            self.vacate(row)

    def still_running(self, plan: Plan) -> list[int]:
        rows = (self.running.rows.get(victim.pod.uid) for victim in plan.victims if not victim.evicted)
        return [row for row in rows if row is not None and not self.running.pod(row).deadline]

    def hold(self, pod: Pod, node: str, ours: bool = True) -> None:
        if pod.template in self.holds:
            self.release(pod)
        if node in self.cluster.nodes:
            hold = self.holds.setdefault(pod.template, {})[pod.uid] = Hold(pod, self.nodes.slots[node], ours)
            self._count(hold, 1)
            for term in pod.template.placement.anti_affinity:
                self.repelling_holds[term, pod.namespace][pod.uid] = hold

    def release(self, pod: Pod) -> Hold | None:
        hold = self.holds.get(pod.template, {}).pop(pod.uid, None)
        if hold:
            self._count(hold, -1)
            for term in pod.template.placement.anti_affinity:
                self.repelling_holds[term, pod.namespace].pop(pod.uid, None)
            if not self.holds[pod.template]:
                del self.holds[pod.template]
        return hold

    def _count(self, hold: Hold, sign: int) -> None:
        template = hold.pod.template
        for resource, held in self._held.items():
            held[template.priority][hold.slot] += sign * template.requests.get(resource, 0)

    def free(self, resource: str, priority: float) -> Ints:
        """What a pod of this priority may use: the scheduler ignores the nominations of lower ones."""
        if resource not in self._free:
            rows = np.array(self.leaving, np.int64)
            freed = self.per_node(rows, self.templates.requests(resource)[self.running.template[rows]])
            self._free[resource] = freed + self.nodes.free.get(resource, 0)
            self._held[resource] = defaultdict(self.nodes.zeros)
            for template, holds in self.holds.items():
                amounts, amount = self._held[resource][template.priority], template.requests.get(resource, 0)
                for hold in holds.values():
                    amounts[hold.slot] += amount
        free = self._free[resource]
        for holder, held in self._held[resource].items():
            if holder >= priority:
                free = free - held
        return free

    def holds_against(self, template: Template, test: Callable[[Template], Any]) -> Iterator[Hold]:
        """The holds that bind this pod and whose holder passes the test."""
        for holder, holds in self.holds.items():
            if holder.priority >= template.priority and test(holder):
                yield from holds.values()

    def rows_of(self, templates: NDArray[Any]) -> Ints:
        """The staying pods whose template is marked."""
        return np.flatnonzero(self.staying & templates.astype(bool)[self.running.template])

    def per_node(self, rows: Ints, amounts: NDArray[Any] | None = None) -> Ints:
        return totals(self.running.node[rows], amounts, len(self.nodes))

    def memo(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Remembers something that further plans do not change."""
        if key not in self._memo:
            self._memo[key] = compute()
        value: T = self._memo[key]
        return value
