"""A placer for many small scenarios on one large cluster, which works out each kind of decision only once.

For each shape of pod it keeps the planner's best plans on the untouched cluster, one to a node. A scenario
takes the first whose node it has not changed. Where that is not enough, it gives up for the exact placer.
It knows nothing of moves, so it also gives up wherever the operator might prefer one.
"""

import math
from collections import ChainMap, Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from priority_operator.analysis.inputs.pod_details import NOT_TO_BE_SCHEDULED
from priority_operator.analysis.simulation.placer import (
    OPERATOR,
    SCHEDULER,
    SCORED,
    ExactPlacer,
    Placed,
    Stuck,
    by_the_scheduler,
    room,
)
from priority_operator.analysis.simulation.variation import Variation
from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.disruptions import PdbCount
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.cost.damage import damage
from priority_operator.planner.eligibility import why_not_plan
from priority_operator.planner.moves.movers import may_have_movers, movable_templates
from priority_operator.planner.plan import Assignment, Refusal
from priority_operator.planner.rules.fit import Fit, only_room_matters
from priority_operator.planner.rules.node import suitable
from priority_operator.planner.search.choice import choose
from priority_operator.planner.search.scope import Scope, candidates
from priority_operator.planner.shields.allowance import budget_left, budgets
from priority_operator.planner.shields.victim_info import DAEMON_RANK, victim_infos
from priority_operator.policy.resources import Moves
from priority_operator.policy.terms import terms_of

_WORK = 0.2  # a decision here takes about a fifth as long as the exact placer's quickest


class NeedsExactPlacer(Exception):
    """The cached plans cannot answer for this scenario."""


@dataclass
class _Shape:
    """What is known for all pods with the same requests, placement rules and class."""

    suitable: Mask
    needs: list[tuple[str, int]]
    unasked: Mask  # the nodes on which no plan is known yet
    freeable: int  # nodes that have room once unshielded pods below the floor are evicted
    plans: list[Assignment] = field(default_factory=list)
    no_room: str = ""


class CachingPlacer:
    def __init__(self, exact: ExactPlacer, floor: int) -> None:
        """Pods below the priority `floor` do not matter."""
        self._exact, self.now, self._floor = exact, exact.now, floor
        self._shapes: dict[Hashable, _Shape] = {}
        self._shape_of: dict[Template, _Shape | None] = {}
        templates = exact.draft.templates.slots
        self._lowest = min((each.priority for each in templates), default=0)
        self.reset()

    def reset(self) -> None:
        self._draft = draft = self._exact.draft
        self._free: dict[str, Ints] = {each: draft.nodes.free[each].copy() for each in draft.nodes.average}
        self._room = room(draft.nodes)
        self._open = draft.nodes.present.copy()
        self._touched: set[str] = set()
        self._short: Counter[str] = Counter()  # how many running pods each workload has lost
        self._changed = defaultdict[str, dict[str, Any]](dict)  # by kind and key
        self._lowest_bound, self._evictions, self.work = math.inf, 0, 0.0
        self._full: set[int] = set()  # the shapes that fit nowhere just now

    def put(self, kind: str, key: str, value: Any) -> None:
        if kind == "Node":
            self._open[self._draft.nodes.slots[key]] = False
            self._touched.add(key)
            return
        changed = self._changed[kind]
        if kind == "Pod":
            self._account(changed[key] if key in changed else self._draft.cluster.pods.get(key), 1)
            self._account(value, -1)
        changed[key] = value

    def _account(self, pod: Pod | None, sign: int) -> None:
        if pod and pod.runs and pod.ready:
            self._short[pod.template.lifecycle.workload] += sign
        if pod and (slot := self._draft.nodes.slots.get(pod.node)) is not None and self._open[slot]:
            self._touched.add(pod.node)
            for resource, amount in pod.template.requests.items():
                if resource in self._free:
                    self._free[resource][slot] += sign * amount
                    if resource in SCORED:
                        self._room[slot] += sign * amount / self._draft.nodes.average[resource]
            if sign > 0:
                self._full.clear()
            else:
                self._lowest_bound = min(self._lowest_bound, pod.priority)

    def place(self, pod: Pod, variation: Variation, may_preempt: bool) -> Placed | Stuck:
        self.work += _WORK
        shape, table = self._shape(pod), self._draft.nodes
        if id(shape) not in self._full:
            fits = open_nodes = shape.suitable & self._open
            for resource, amount in shape.needs:
                fits = fits & (self._free[resource] >= amount)
            if len(slots := fits.nonzero()[0]):
                slot = variation.node(slots, self._room[slots], table.name_order)
                return Placed(
                    (Assignment(pod, table.name(slot)),),
                    choices=max(len(slots), shape.freeable - len(self._touched)),
                )
            self._full.add(id(shape))
            shape.no_room = shape.no_room or self._no_room(shape, open_nodes)
        why = shape.no_room
        if pod.template.never_preempts and (idle := self._exact.why_nobody_acts(pod)):
            return Stuck(f"{why} {idle}")
        moves = self._moves_for(pod.template)
        if moves == "Never" and pod.priority <= min(self._lowest, self._lowest_bound):
            return Stuck(why, only_room=True)
        if moves == "First":
            raise NeedsExactPlacer
        plan = self._best_plan(shape, pod)
        if moves == "WhenBlocked" and self._is_a_last_resort(plan):
            raise NeedsExactPlacer
        by = OPERATOR if pod.template.never_preempts else SCHEDULER
        return Placed((replace(plan, pod=pod),), by, shape.freeable - len(self._touched))

    def _moves_for(self, template: Template) -> Moves:
        """What its policies say, or Never if no pod could be moved for it."""
        draft = self._draft
        if not (template.never_preempts and may_have_movers(draft.cluster)):
            return "Never"
        has_movers = movable_templates(draft, template.priority).either.any()
        return terms_of(draft.cluster, template).moves if has_movers else "Never"

    def _is_a_last_resort(self, plan: Assignment) -> bool:
        draft = self._draft
        rows = [draft.running.rows[each.pod.uid] for each in plan.victims]
        return DAEMON_RANK in map(victim_infos(draft).rank_at, rows) or damage(draft).takes_a_service_down(
            rows
        )

    def _best_plan(self, shape: _Shape, pod: Pod) -> Assignment:
        """Passes over plans whose victims' workloads have lost a pod, since those now cost more."""
        passed_over = math.inf  # the lowest priority among their highest victims
        for plan in self._plans(shape, pod):
            if plan.node in self._touched:
                continue
            highest = max((each.pod.priority for each in plan.victims), default=-math.inf)
            if highest > passed_over:
                break
            workloads = (each.pod.template.lifecycle.workload for each in plan.victims)
            if pod.template.never_preempts and any(self._short[each] > 0 for each in workloads if each):
                passed_over = highest
            elif self._allows(plan):
                return plan
        raise NeedsExactPlacer

    def _no_room(self, shape: _Shape, nodes: Mask) -> str:
        for resource, amount in shape.needs if nodes.any() else ():
            if not (nodes := nodes & (self._free[resource] >= amount)).any():
                return f"No node fits: too little {resource} is free."
        return "No other node suits it."

    def _shape(self, pod: Pod) -> _Shape:
        if pod.template not in self._shape_of:
            self._shape_of[pod.template] = self._find_shape(pod) if self._is_plain(pod) else None
        if not (shape := self._shape_of[pod.template]):
            raise NeedsExactPlacer
        return shape

    def _is_plain(self, pod: Pod) -> bool:
        template, draft = pod.template, self._draft
        return not (
            not only_room_matters(draft, template)
            or template.requests.keys() - self._free.keys()
            or template.lifecycle.group
            or any(each.tolerates(NOT_TO_BE_SCHEDULED) for each in template.placement.tolerations)
            or terms_of(draft.cluster, template).wait_for
            or (template.never_preempts and not self._exact.why_nobody_acts(pod) and why_not_plan(draft, pod))
        )

    def _find_shape(self, pod: Pod) -> _Shape:
        template, draft = pod.template, self._draft
        needs, confined = sorted(template.requests.items()), terms_of(draft.cluster, template).confined
        key = (
            template.placement,
            *needs,
            template.class_name,
            template.priority,
            confined and template.namespace,
        )
        if key not in self._shapes:
            fit, nodes, info = (
                Fit(draft, template),
                suitable(draft.nodes, template.placement),
                victim_infos(draft),
            )
            rows = candidates(draft, template, fit, Scope()).rows
            expendable = ((info.rank < self._floor) & (info.pdb == 0))[draft.running.template[rows]]
            capped = any(each.hard for each in budgets(draft).limits)
            freeable = 0 if capped else int(fit.fits_without(rows[expendable]).sum())
            acts = not (template.never_preempts and self._exact.why_nobody_acts(pod))
            self._shapes[key] = _Shape(nodes, needs, nodes & ~fit.as_is, freeable * acts)
        return self._shapes[key]

    def _plans(self, shape: _Shape, pod: Pod) -> Iterator[Assignment]:
        yield from shape.plans
        while shape.unasked.any() and (plan := self._next_plan(pod, shape.unasked)):
            shape.unasked[self._draft.nodes.slots[plan.node]] = False
            shape.plans.append(plan)
            yield plan
        shape.unasked[:] = False

    def _next_plan(self, pod: Pod, within: Mask) -> Assignment | None:
        if not pod.template.never_preempts:
            return by_the_scheduler(self._draft, pod, Fit(self._draft, pod.template, within), Variation(0))
        choice = choose(self._draft, pod, Scope(within=within))
        return None if isinstance(choice, Refusal) else choice.assignment

    def _allows(self, plan: Assignment) -> bool:
        """The scenario's own evictions must not have used up a PDB or a budget."""
        draft = self._draft
        if draft.cluster.pdbs:
            pdbs = PdbCount(ChainMap(self._changed["PodDisruptionBudget"], draft.cluster.pdbs))
            for each in plan.victims:
                keys = draft.cluster.pdb_index.keys_over(each.pod.template)
                if pdbs.take(each.pod, keys) and not each.broke_pdb:
                    return False
        if plan.pod.template.never_preempts:
            self._evictions += len(plan.victims)
            hard = (each for each in budgets(draft).limits if each.hard)
            if any(budget_left(draft, each, plan.pod.priority) < self._evictions for each in hard):
                raise NeedsExactPlacer
        return True
