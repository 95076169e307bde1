"""Where the scheduler puts a pod, or whom it or the operator evicts for it."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple, Protocol

import numpy as np
from msgspec.structs import replace

from priority_operator.analysis.inputs.pod_details import UNREACHABLE
from priority_operator.analysis.move_terms import order_of
from priority_operator.analysis.simulation.baseline import Baseline
from priority_operator.analysis.simulation.device_allocation import allocated_for
from priority_operator.analysis.simulation.stock_preemption import stock_victims
from priority_operator.analysis.simulation.variation import MOVE_IS_PLANNED_EARLY, TIED_PLAN_WINS, Variation
from priority_operator.execution.moves import FAILED_MOVE_LASTS
from priority_operator.execution.records import closed, with_evictions, with_records
from priority_operator.execution.replacements import RESTS_FOR
from priority_operator.model.arrays import Floats, Mask
from priority_operator.model.disruptions import PdbCount
from priority_operator.model.nodes import NodeTable
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.cost.lost_work import losses
from priority_operator.planner.decision import decide_for
from priority_operator.planner.draft import Draft, Unseen
from priority_operator.planner.eligibility import is_managed
from priority_operator.planner.plan import Assignment, Plan, Refusal, Victim
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.fit import Fit, only_room_matters

SCHEDULER, OPERATOR = "Scheduler", "Operator"
SCORED = ("cpu", "memory")
_CAUSES = {Reason.DevicesInUse: "too few devices are free"}
_PREEMPTION_WORK = 8  # planning a preemption takes about as long as placing this many pods that fit
_PODS_PER_WORK = 10_000  # this many running pods double the time that either takes
_TIED_WITHIN = 0.01  # node-hours of lost work: the seconds until a real run can change that much
_MOST_REPLANS = 8  # in search of a plan whose moves need nothing that is still under way
_plans = count()


class Placed(NamedTuple):
    assignments: tuple[Assignment, ...]
    by: str = ""
    choices: int = 0  # the nodes that would have served as well, if only room mattered
    with_moves: Plan | None = None  # it may yet fail, so it is not recorded until it has been played


class Stuck(NamedTuple):
    why: str
    until: float = 0  # when time alone may help
    by_design: bool = False  # the wait is for an autoscaler, or for the rest of a group
    only_room: bool = False  # it is worth trying again only after a pod has gone


class Placer(Protocol):
    now: float
    work: float  # a measure of the CPU spent

    def put(self, kind: str, key: str, value: Any) -> None: ...

    def place(self, pod: Pod, variation: Variation, may_preempt: bool) -> Placed | Stuck: ...


class ExactPlacer:
    """Asks the operator's own rules and planner each time."""

    def __init__(self, baseline: Baseline) -> None:
        self.draft = Draft(
            baseline.cluster,
            baseline.now,
            unseen=Unseen(pdb_blocked_since=_waiting_since),
            terminating_stay=True,
        )
        self.now, self.work, self._operator_runs = (
            baseline.now,
            0.0,
            baseline.inventory.operator_runs is not False,
        )
        self._rests_until: dict[str, float] = {}  # by the UID of a moved pod's replacement
        # What a real cluster may still be busy with: nodes that victims leave, and pods that start up.
        self._being_left: set[str] = set()
        self._starting: set[str] = set()
        self._stuck: dict[tuple[Template, bool], Stuck] = {}
        self._refused: dict[
            str, Refusal
        ] = {}  # by UID, so that a gang is planned once and not for each member

    @contextmanager
    def trial(self) -> Iterator[None]:
        now, unseen, self.work = self.now, self.draft.unseen, 0
        with self.draft.trial():
            yield
            self.now = self.draft.now = now
            self.draft.unseen, self._rests_until = unseen, {}
        self.come_to_rest()
        self._stuck.clear()
        self._refused.clear()

    def come_to_rest(self) -> None:
        self._being_left.clear()
        self._starting.clear()

    def put(self, kind: str, key: str, value: Any) -> None:
        if kind == "Pod" and value and value.runs:
            self._starting.add(value.uid)
            for claim in allocated_for(self.draft, value):
                self.draft.put("ResourceClaim", claim.key, claim)
        self.draft.put(kind, key, value)
        self._stuck.clear()
        self._refused.clear()

    def place(self, pod: Pod, variation: Variation, may_preempt: bool) -> Placed | Stuck:
        """A pod that does not fit at once joins the Pending pods of the view."""
        if self.draft.now != self.now:
            self.draft.now = self.now
            self._show_resting_pods()
            self.come_to_rest()
            self.put("Pod", pod.key, pod)
        if stuck := self._stuck.get((pod.template, may_preempt)):
            self._show(pod)
            return stuck
        fit = Fit(self.draft, pod.template)
        self._count_work(1)
        if fit.as_is.any():
            return self._as_is(pod, fit.as_is, variation)
        why = no_room(self.draft, fit)
        self._show(pod)
        answer = self._preempt(pod, variation, why) if may_preempt else Stuck(why)
        if isinstance(answer, Stuck):
            self._stuck[pod.template, may_preempt] = answer
        return answer

    def _count_work(self, amount: int) -> None:
        self.work += amount * (1 + len(self.draft.running) / _PODS_PER_WORK)

    def _show(self, pod: Pod) -> None:
        if self.draft.cluster.pods.get(pod.key) != pod:
            self.draft.put("Pod", pod.key, pod)
            self._refused.clear()

    def _as_is(self, pod: Pod, nodes: Mask, variation: Variation) -> Placed:
        choices = int(nodes.sum()) if only_room_matters(self.draft, pod.template) else 0
        return Placed((Assignment(pod, self.pick(nodes, variation)),), choices=choices)

    def pick(self, nodes: Mask, variation: Variation) -> str:
        """The scheduler's choice among the nodes that fit."""
        table, slots = self.draft.nodes, np.flatnonzero(nodes)
        return table.name(variation.node(slots, room(table)[slots], table.name_order))

    def _preempt(self, pod: Pod, variation: Variation, why: str) -> Placed | Stuck:
        draft = self.draft
        self._count_work(_PREEMPTION_WORK)
        if not pod.template.never_preempts:
            assignment = by_the_scheduler(draft, pod, Fit(draft, pod.template), variation)
            return self._recorded(Plan((assignment,)), SCHEDULER) if assignment else Stuck(why)
        if idle := self.why_nobody_acts(pod):
            return Stuck(f"{why} {idle}")
        if (refusal := self._refused.get(pod.uid)) is None:
            with draft.trial():
                decision = decide_for(draft, pod)
            if isinstance(decision, Plan):
                plan = self._this_or_a_tied_plan(decision, pod, variation)
                if self._too_early(plan) and variation.happens(MOVE_IS_PLANNED_EARLY):
                    plan = self._without_early_moves(plan, pod)
                if plan.moves:
                    return Placed(plan.assignments, OPERATOR, with_moves=plan)
                return self._recorded(plan, OPERATOR)
            refusal = decision
            self._refused |= {each.uid: refusal for each in refusal.pods}
        by_design = refusal.names(Reason.WaitFor, Reason.GroupIncomplete)
        return Stuck(f"{why} {held_back(refusal)}".strip(), refusal.until, by_design)

    def _this_or_a_tied_plan(self, plan: Plan, pod: Pod, variation: Variation) -> Plan:
        """Between plans of much the same cost, seconds of age or the other plans in flight decide."""
        if not plan.victims or not variation.happens(TIED_PLAN_WINS):
            return plan
        spared = {each.pod.uid: math.inf for each in variation.shuffled(plan.victims)[:1]}
        other = self._decide(pod, self.draft.unseen._replace(denied={**self.draft.unseen.denied, **spared}))
        if isinstance(other, Refusal) or other.lost_work > plan.lost_work + _TIED_WITHIN:
            return plan
        return other if _kinds_of_victims(other) == _kinds_of_victims(plan) else plan

    def _too_early(self, plan: Plan) -> set[str]:
        """The pods that the operator could not move yet, were it to plan beside its earlier plans."""
        return {
            each.pod.uid
            for each in plan.moves
            if (each.move and each.move.node in self._being_left)
            or (each.starts_first and each.pod.uid in self._starting)
        }

    def _without_early_moves(self, plan: Plan, pod: Pod) -> Plan:
        """If there is no such plan, the pod waits a moment and gets this one."""
        unseen, other = self.draft.unseen, plan
        for _ in range(_MOST_REPLANS):
            unseen = unseen._replace(moved={*unseen.moved, *self._too_early(other)})
            if isinstance(decision := self._decide(pod, unseen), Refusal):
                break
            if not self._too_early(other := decision):
                return other
        return plan

    def _decide(self, pod: Pod, unseen: Unseen) -> Plan | Refusal:
        self._count_work(_PREEMPTION_WORK)
        return decide_for(Draft(self.draft.cluster, self.now, unseen=unseen, terminating_stay=True), pod)

    def why_nobody_acts(self, pod: Pod) -> str:
        if not is_managed(self.draft.cluster, pod.template):
            return "Its class does not preempt."
        return "" if self._operator_runs else "No operator is running to preempt for it."

    def _recorded(self, plan: Plan, by: str) -> Placed:
        self.record(plan, plan.victims, Reason.Bound, by)
        return Placed(plan.assignments, by)

    def record(self, plan: Plan, gone: Iterable[Victim], ending: Reason, by: str = OPERATOR) -> None:
        """Budgets and later choices of victims go by the records."""
        uids = {each.pod.uid for each in gone}
        self._being_left |= {each.pod.node for each in plan.victims if each.pod.uid in uids}
        for record in with_records(self.draft.cluster, plan, self.now, next(_plans))[1]:
            record = replace(record, spec=replace(record.spec, by=by))
            evicted = [each.uid for each in record.spec.victims if each.uid in uids]
            node = record.spec.node if ending is Reason.Bound else ""
            record = closed(with_evictions(record, evicted, self.now), ending, self.now, node)
            self.put("Preemption", record.name, record)

    # What the operator remembers of moves. The draft reads it anew after the `put` of the plan's record.

    def note_replacement(self, pod: Pod) -> None:
        self._count_work(_PREEMPTION_WORK)
        self._rests_until[pod.uid] = self.now + RESTS_FOR
        self._show_resting_pods()

    def _show_resting_pods(self) -> None:
        resting = {uid for uid, until in self._rests_until.items() if until > self.now}
        self.draft.unseen = self.draft.unseen._replace(moved=resting)

    def note_failed_move(self, pod: Pod) -> None:
        """After a second failure it is taken to fail for ever, so that the simulation ends."""
        denied, workload = self.draft.unseen.denied, pod.template.lifecycle.workload
        until = math.inf if workload in denied else self.now + FAILED_MOVE_LASTS
        self.draft.unseen = self.draft.unseen._replace(denied={**denied, workload: until})


def room(table: NodeTable) -> Floats:
    """What is free on each node, in average nodes."""
    shares = (table.free[each] / table.average[each] for each in SCORED if each in table.average)
    return sum(shares, np.zeros(len(table)))


def by_the_scheduler(draft: Draft, pod: Pod, fit: Fit, variation: Variation) -> Assignment | None:
    if not (rows := stock_victims(draft, pod, fit, variation)):
        return None
    pdbs, keys_over = PdbCount(draft.cluster.pdbs), draft.cluster.pdb_index.keys_over
    victims = tuple(
        replace(each, broke_pdb=bool(pdbs.take(each.pod, keys_over(each.pod.template))))
        for each in losses(draft).victims(rows)
    )
    return Assignment(pod, victims[0].pod.node, victims)


def no_room(draft: Draft, fit: Fit) -> str:
    """Names what rules out the nodes that come closest."""
    lost = draft.nodes.flagged("unreachable", lambda node: UNREACHABLE in node.taints)
    left, causes = draft.nodes.present & ~lost, []
    for check in (*fit.fixed, *fit.relievable):
        if (failing := left & (check.excess > 0)).any():
            short = check.reason is Reason.Insufficient
            cause = _CAUSES.get(check.reason, check.reason.value)
            causes.append(f"too little {check.detail} is free" if short else cause)
            left = left & ~failing
    return f"No node fits: {'; '.join(dict.fromkeys(reversed(causes))) or 'none is left'}."


def held_back(refusal: Refusal) -> str:
    """What keeps the operator from making room, where evictions could."""
    causes = [each for each in refusal.obstacles if each.shield or not each.nodes]
    told = (replace(each, nodes=(), until=0).describe(with_names=True) for each in causes)
    return f"The operator makes no room: {'; '.join(told)}." if causes else ""


def _kinds_of_victims(plan: Plan) -> list[tuple[int, bool, bool, bool, str]]:
    pods = ((each, each.pod.template) for each in plan.victims)
    return sorted(
        (pod.priority, each.fails_job, pod.do_not_evict, not pod.owner_kind, order_of(each))
        for each, pod in pods
    )


def _waiting_since(pod: Pod) -> float:
    return pod.waiting.since if pod.waiting else 0
