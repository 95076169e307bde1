"""What evicting a pod costs, in node-hours."""

from math import inf

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.model.nodes import NodeTable
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.fit import Fit
from priority_operator.planner.rules.node import suitable
from priority_operator.planner.standing import standings

FIXED_COST = 0.03
MOVES_FACTOR = 0.7
PRECIOUS_FACTOR = 100.0  # no controller will bring it back, or it asks autoscalers to leave it


def lost_work(nodes: NodeTable, pod: Pod, now: float) -> float:
    share = max(
        (pod.template.requests.get(resource, 0) / mean for resource, mean in nodes.average.items()), default=0
    )
    return share * max(0.0, now - pod.started) / 3600


class Damage:
    """Costs for all running pods. Whether a replacement fits elsewhere is settled only when asked."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        templates, standing = draft.templates, standings(draft)
        self._share = np.zeros(len(templates))
        self._may_move: Mask = templates.column(
            "comes back", lambda each: standing.of(each).comes_back
        ).copy()
        self._precious = ~self._may_move | templates.column("do not evict", lambda each: each.do_not_evict)
        self._may_move &= ~self._precious
        self._spare: dict[str, Ints] = {}
        for resource, mean in draft.nodes.average.items():
            requests = templates.requests(resource)
            self._share = np.maximum(self._share, requests / mean)
            spare = self._spare[resource] = draft.free(resource, -inf).copy()
            self._may_move &= requests <= max(0, spare.max())
        self._homes: dict[Template, list[str]] = {}
        self._replacements_placed = 0

    def of(self, rows: Ints, moving: bool) -> Floats:
        """With `moving`, as if each replacement that may fit elsewhere did."""
        running = self._draft.running
        templates = running.template[rows]
        lost = self._share[templates] * np.maximum(0, self._draft.now - running.started[rows]) / 3600
        weight = np.where(self._precious, PRECIOUS_FACTOR, np.where(self._may_move & moving, MOVES_FACTOR, 1))
        cost: Floats = (lost + FIXED_COST) * weight[templates]
        return cost

    def home(self, pod: Pod) -> str:
        """Another node that has room for the pod's replacement, if there is one."""
        template_slot = self._draft.templates.slots[pod.template]
        if not self._may_move[template_slot]:
            return ""
        if pod.template not in self._homes:
            self._homes[pod.template] = self._find_homes(pod.template)
            self._may_move[template_slot] = bool(self._homes[pod.template])
        return next((name for name in self._homes[pod.template] if name != pod.node), "")

    def _find_homes(self, template: Template) -> list[str]:
        draft, placement = self._draft, template.placement
        roomy = suitable(draft.nodes, placement)
        for resource, amount in template.requests.items():
            roomy = roomy & (self._spare.get(resource, 0) >= amount)
        involved = placement.affinity or placement.anti_affinity or placement.spread or placement.ports
        if (involved or template.claims or draft.templates.repellers) and roomy.any():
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


def damage(draft: Draft) -> Damage:
    costs = draft.memo("damage", lambda: Damage(draft))
    costs.place_replacements()
    return costs
