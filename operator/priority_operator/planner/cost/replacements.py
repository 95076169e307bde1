"""Whether a victim's replacement would find room elsewhere at once. It is settled only when asked."""

from math import inf

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.model.pods import Pod, Template
from priority_operator.model.quantity import LARGEST
from priority_operator.planner.devices.usage import usage
from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Victim
from priority_operator.planner.rules.devices import worth_checking
from priority_operator.planner.rules.fit import Fit, minds_other_pods, only_room_matters
from priority_operator.planner.rules.node import suitable

# Pairs of a pod's shape and a node that are compared in advance, in about a millisecond. With more, each
# shape is looked at only when the search asks for it.
_MOST_COMPARISONS = 500_000


class ReplacementRoom:
    def __init__(self, draft: Draft, replaceable: Mask) -> None:
        """Only the templates marked `replaceable` are ever said to have room."""
        self._draft, self._replaceable = draft, replaceable
        self._shape = draft.templates.column("shape", _shape, np.int64, intrinsic=True)
        self._start()

    def _start(self) -> None:
        draft = self._draft
        self.may_fit: Mask = self._replaceable.copy()  # by template; False is certain, True is not
        self._spare = {resource: draft.free(resource, -inf).copy() for resource in draft.nodes.average}
        self._needs = {resource: draft.templates.requests(resource) for resource in self._spare}
        for driver in usage(draft).layout.average if draft.cluster.devices.by_user else ():
            self._spare[driver], self._needs[driver] = usage(draft).spare_and_used(driver)
        self._roomy_nodes: dict[int, list[str]] = {}
        self._placed: list[Victim] = []
        self._rule_out_by_resources()

    def _rule_out_by_resources(self) -> None:
        """For all shapes at once. The fewer replacements may fit, the tighter the search's bounds are."""
        templates, roomy = self._draft.templates, self._draft.nodes.present
        for resource, spare in self._spare.items():
            self.may_fit &= self._needs[resource] <= spare.max(initial=0)
        slots = np.flatnonzero(self.may_fit & (templates.requests("pods") > 0))
        _, first, shape_of = np.unique(self._shape[slots], return_index=True, return_inverse=True)
        needs = {resource: each[slots[first]] for resource, each in self._needs.items()}
        for resource, need in needs.items():
            roomy = roomy & (self._spare[resource] >= need.min(initial=LARGEST))
        if len(first) * roomy.sum() <= _MOST_COMPARISONS:
            fits = np.ones((len(first), roomy.sum()), bool)
            for resource, need in needs.items():
                fits &= need[:, None] <= np.maximum(0, self._spare[resource][roomy])
            self.may_fit[slots] = fits.sum(axis=1)[shape_of] > 0

    def of(self, pod: Pod) -> str:
        """Another node that has room for the pod's replacement, if there is one."""
        slot = self._draft.templates.slots[pod.template]
        if not self.may_fit[slot]:
            return ""
        # If a running pod's anti-affinity may select it, its labels matter too.
        repelled = any(self._draft.templates.may_repel(pod.template))
        key = slot if repelled else int(self._shape[slot])
        if key not in self._roomy_nodes:
            self._roomy_nodes[key] = self._find(pod.template)
            if not self._roomy_nodes[key]:
                self.may_fit[slot if repelled else self._shape == key] = False
        return next((name for name in self._roomy_nodes[key] if name != pod.node), "")

    def _find(self, template: Template) -> list[str]:
        """Two nodes with room, since one of them may be the victim's own."""
        draft = self._draft
        roomy = suitable(draft.nodes, template.placement)
        if not all(map(draft.offers, template.requests)):
            return []
        for resource, needs in self._needs.items():
            if amount := needs[draft.templates.slots[template]]:
                roomy = roomy & (self._spare[resource] >= amount)
        if roomy.any() and not only_room_matters(draft, template):
            if not worth_checking(draft, template):
                return []
            roomy = roomy & Fit(draft, template).as_is
        slots = np.flatnonzero(roomy)
        return list(map(draft.nodes.name, slots[np.argsort(draft.nodes.name_order[slots])[:2]].tolist()))

    def catch_up(self) -> None:
        """Deducts the room that the draft's victims count on, since it serves one replacement only."""
        draft = self._draft
        if not self._placed and not self.may_fit.any():
            return
        parts = [*(each for plan in draft.plans for each in plan.assignments), *draft.unfinished]
        placed = [victim for each in parts for victim in each.victims if victim.fits_on]
        if placed[: len(self._placed)] != self._placed:  # the draft was rolled back
            self._start()
        for victim in placed[len(self._placed) :]:
            slot, kind = (
                draft.nodes.slots.get(victim.fits_on),
                draft.templates.slots.get(victim.pod.template),
            )
            if slot is not None:
                for resource, spare in self._spare.items():
                    asked = victim.pod.template.requests.get(resource, 0)
                    spare[slot] -= asked if kind is None else self._needs[resource][kind]
                self._roomy_nodes = {
                    each: names for each, names in self._roomy_nodes.items() if victim.fits_on not in names
                }
        self._placed = placed


def _shape(template: Template) -> int:
    """The same for templates that fit on the same nodes."""
    if minds_other_pods(template):
        return id(template)
    claims = template.device_claims and (template.namespace, template.device_claims)
    return hash((template.placement, claims, *template.requests.items()))
