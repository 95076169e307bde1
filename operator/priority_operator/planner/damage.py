"""What evicting a pod costs, in node-hours."""

from math import inf

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.model.nodes import NodeTable
from priority_operator.model.pods import Pod, Template
from priority_operator.model.quantity import LARGEST
from priority_operator.planner.draft import Draft
from priority_operator.planner.fit import Fit
from priority_operator.planner.rules.node import suitable
from priority_operator.planner.rules.topology import term_matches
from priority_operator.planner.victim_info import victim_infos

FIXED_COST = 0.01
# In a burst every eviction also delays the pods that wait behind it, so fewer and larger victims win.
CROWDING_COST = 0.001  # for each plan in flight
CROWD_LIMIT = 40
MOVES_FACTOR = 0.7
PRECIOUS_FACTOR = 100.0  # no controller will bring it back, or it asks autoscalers to leave it
_COMPARISON_LIMIT = 500_000


def lost_work(nodes: NodeTable, pod: Pod, now: float) -> float:
    return nodes.share(pod.template.requests) * max(0.0, now - pod.started) / 3600


class Damage:
    """Costs for all running pods. Whether a replacement fits elsewhere is settled only when asked."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        templates, info = draft.templates, victim_infos(draft)
        marked = templates.column("do not evict", lambda each: each.do_not_evict, intrinsic=True)
        precious = marked | ~info.comes_back
        self._weight = np.where(precious, PRECIOUS_FACTOR, 1)
        self._may_move: Mask = ~precious
        self._shape = templates.column("shape", _shape, np.int64, intrinsic=True)
        self._share = np.zeros(len(templates))
        self._spare: dict[str, Ints] = {}
        for resource, mean in draft.nodes.average.items():
            requests = templates.requests(resource)
            self._share = np.maximum(self._share, requests / mean)
            self._spare[resource] = draft.free(resource, -inf).copy()
        self._rule_out_moves()
        self._homes: dict[int, list[str]] = {}
        self._replacements_placed = 0

    def _rule_out_moves(self) -> None:
        """By resources alone, for all shapes at once. The fewer may move, the tighter the search's bounds."""
        templates, roomy = self._draft.templates, self._draft.nodes.present
        for resource, spare in self._spare.items():
            self._may_move &= templates.requests(resource) <= max(0, spare.max())
        slots = np.flatnonzero(self._may_move & (templates.requests("pods") > 0))
        _, first, shape_of = np.unique(self._shape[slots], return_index=True, return_inverse=True)
        needs = {resource: templates.requests(resource)[slots[first]] for resource in self._spare}
        for resource, need in needs.items():
            roomy = roomy & (self._spare[resource] >= need.min(initial=LARGEST))
        if len(first) * roomy.sum() <= _COMPARISON_LIMIT:
            fits = np.ones((len(first), roomy.sum()), bool)
            for resource, need in needs.items():
                fits &= need[:, None] <= np.maximum(0, self._spare[resource][roomy])
            self._may_move[slots] = fits.sum(axis=1)[shape_of] > 0

    def staying(self, rows: Ints) -> Floats:
        """If no replacement fitted elsewhere."""
        running = self._draft.running
        templates = running.template[rows]
        lost = self._share[templates] * np.maximum(0, self._draft.now - running.started[rows]) / 3600
        per_pod = FIXED_COST + CROWDING_COST * min(len(self._draft.plans), CROWD_LIMIT)
        cost: Floats = (lost + per_pod) * self._weight[templates]
        return cost

    def at_best(self, rows: Ints) -> Floats:
        """If each replacement that may fit elsewhere did."""
        return (
            self.staying(rows) * np.where(self._may_move, MOVES_FACTOR, 1)[self._draft.running.template[rows]]
        )

    def home(self, pod: Pod) -> str:
        """Another node that has room for the pod's replacement, if there is one."""
        slot = self._draft.templates.slots[pod.template]
        if not self._may_move[slot]:
            return ""
        # Where a running pod repels others, a pod's labels matter too.
        key = slot if self._draft.templates.repellers else int(self._shape[slot])
        if key not in self._homes:
            self._homes[key] = self._find_homes(pod.template)
            if not self._homes[key]:
                self._may_move[slot if self._draft.templates.repellers else self._shape == key] = False
        for name in self._homes[key]:
            if name != pod.node:
                return name
        return ""

    def _depends_on_others(self, template: Template) -> bool:
        draft = self._draft
        terms = (*draft.templates.repellers, *draft.repelling_holds)
        return _minds_other_pods(template) or any(
            term_matches(draft, term, home, template) for term, home in terms
        )

    def _find_homes(self, template: Template) -> list[str]:
        draft = self._draft
        roomy = suitable(draft.nodes, template.placement)
        for resource, amount in template.requests.items():
            roomy = roomy & (self._spare.get(resource, 0) >= amount)
        if roomy.any() and self._depends_on_others(template):
            roomy = roomy & Fit(draft, template).as_is
        slots = np.flatnonzero(roomy)
        return list(map(draft.nodes.name, slots[np.argsort(draft.nodes.name_order[slots])[:2]].tolist()))

    def place_replacements(self) -> None:
        """Spare room serves one replacement only."""
        for plan in self._draft.plans[self._replacements_placed :]:
            for victim in plan.victims:
                if (slot := self._draft.nodes.slots.get(victim.moves_to)) is not None:
                    for resource, spare in self._spare.items():
                        spare[slot] -= victim.pod.template.requests.get(resource, 0)
                    self._homes = {
                        each: homes for each, homes in self._homes.items() if victim.moves_to not in homes
                    }
        self._replacements_placed = len(self._draft.plans)


def _minds_other_pods(template: Template) -> bool:
    placement = template.placement
    return any(
        (placement.affinity, placement.anti_affinity, placement.spread, placement.ports, template.claims)
    )


def _shape(template: Template) -> int:
    """The same for templates that fit on the same nodes."""
    return (
        id(template)
        if _minds_other_pods(template)
        else hash((template.placement, *template.requests.items()))
    )


def damage(draft: Draft) -> Damage:
    costs = draft.memo("damage", lambda: Damage(draft))
    costs.place_replacements()
    return costs
