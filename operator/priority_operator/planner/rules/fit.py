"""All hard rules together: where a pod fits, and what would have to go where it does not."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, product

import numpy as np

from priority_operator.model.arrays import Ints, Mask, totals
from priority_operator.model.pods import Template
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules import (
    affinity,
    attach,
    devices,
    node,
    ports,
    provisioning,
    resources,
    spread,
    volumes,
)
from priority_operator.planner.rules.check import Check, NeededPods, Shortage

Rule = Callable[[Draft, Template], Iterable[Check | NeededPods]]

RULES: list[Rule] = [
    node.cordons,
    node.taints,
    node.node_affinity,
    node.declared_features,
    volumes.usable_claims,
    volumes.bound_volumes,
    provisioning.unbound_claims,
    affinity.pod_affinity,
    affinity.own_anti_affinity,
    affinity.others_anti_affinity,
    spread.topology_spread,
    ports.host_ports,
    volumes.exclusive_claims,
    attach.attach_limits,
    resources.resources,
    devices.devices,
]


def minds_other_pods(template: Template) -> bool:
    """Whether it has rules of its own about other pods."""
    placement = template.placement
    return any(
        (placement.affinity, placement.anti_affinity, placement.spread, placement.ports, template.claims)
    )


def only_room_matters(draft: Draft, template: Template) -> bool:
    """Whether only the amounts that others request on a node decide if it fits there."""
    if minds_other_pods(template) or template.disks or uses_devices(draft.cluster, template):
        return False
    terms = chain(draft.templates.may_repel(template), draft.repelling_holds)
    return not any(affinity.repels(draft, term, home, template) for term, home in terms)


def looks_beyond_node(draft: Draft, template: Template) -> bool:
    """Whether an eviction on another node can decide if it fits."""
    placement = template.placement
    return bool(placement.anti_affinity or placement.spread or template.claims or draft.templates.repellers)


class Fit:
    def __init__(self, draft: Draft, template: Template, within: Mask | None = None) -> None:
        self._draft = draft
        answers = [answer for rule in RULES for answer in rule(draft, template)]
        self.needed_pods = [each for each in answers if isinstance(each, NeededPods)]
        checks = [each for each in answers if isinstance(each, Check)]
        self.fixed = [check for check in checks if not check.relief]  # no eviction changes these
        if within is not None:
            self.fixed.append(Check(Reason.PodAffinity, ~within))
        self.possible: Mask = draft.nodes.present.copy()  # nodes that pass all checks in `fixed`
        for check in self.fixed:
            self.possible &= check.excess <= 0
        self.as_is = self.possible.copy()  # nodes where it fits with no eviction
        self.relievable: list[Check] = []  # checks that fail on a possible node, where evictions can help
        for check in checks:
            if check.relief and (failing := self.possible & (check.excess > 0)).any():
                self.relievable.append(check)
                self.as_is &= ~failing

    def failure(self, slot: int, without: list[int]) -> Check | None:
        """The first check that fails on a node once these of its pods are gone."""
        rows = np.array(without, np.int64)
        for check in self.fixed + self.relievable:
            if check.excess[slot] > (check.relief(rows).sum() if check.relief else 0):
                return check
            if check.exact and check.excess[slot] > 0 and not check.exact.passes(slot, without):
                return check
        return None

    def shortages(self, slot: int, rows: Ints) -> Iterator[list[Shortage]]:
        """For each way to fit on a node, what is lacking and how much of it each of these pods frees."""
        failing = [check for check in self.relievable if check.excess[slot] > 0]
        plain = [
            Shortage(int(check.excess[slot]), check.relief(rows).tolist())
            for check in failing
            if check.relief and not check.exact
        ]
        for ways in product(*(check.exact.shortages(slot, rows) for check in failing if check.exact)):
            yield [*plain, *chain(*ways)]

    def keeps_enough(self, slot: int, without: list[int]) -> bool:
        """Whether the pods that its affinity needs are still there once these are gone."""
        templates = self._draft.running.template[without]
        return all(needed.templates[templates].sum() <= needed.spare[slot] for needed in self.needed_pods)

    def relieved(self, rows: np.ndarray) -> list[Mask]:
        """For each relievable check, the nodes that pass it once all these pods are gone."""
        nodes, masks = self._draft.running.node[rows], []
        for check in self.relievable:
            assert check.relief
            passes = totals(nodes, check.relief(rows), len(self.possible)) >= check.excess
            if check.exact:
                gone = set(rows.tolist())
                for slot in np.flatnonzero(passes & self.possible & (check.excess > 0)).tolist():
                    passes[slot] = check.exact.passes(slot, gone)
            masks.append(passes)
        return masks

    def fits_without(self, rows: np.ndarray) -> Mask:
        fits: Mask = np.logical_and.reduce([self.possible, *self.relieved(rows)])
        return fits
