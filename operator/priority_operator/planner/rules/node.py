"""Readiness, cordons, taints, node selectors and node affinity: what no eviction changes."""

from collections.abc import Iterator

from priority_operator.model.arrays import Mask
from priority_operator.model.nodes import CORDON, NodeTable
from priority_operator.model.placement import Placement, Taint
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check


def ready(draft: Draft, pod: Template) -> Iterator[Check]:
    yield Check(Reason.NotReady, ~draft.nodes.flagged("ready", lambda node: node.ready))


def cordons(draft: Draft, pod: Template) -> Iterator[Check]:
    if not _tolerates(pod.placement, (CORDON,)):
        yield Check(Reason.Cordoned, draft.nodes.flagged("cordoned", lambda node: node.cordoned))


def taints(draft: Draft, pod: Template) -> Iterator[Check]:
    yield Check(Reason.Taint, ~tolerated(draft.nodes, pod.placement))


def node_affinity(draft: Draft, pod: Template) -> Iterator[Check]:
    yield Check(Reason.NodeAffinity, ~selected(draft.nodes, pod.placement))


def suitable(nodes: NodeTable, placement: Placement) -> Mask:
    """The nodes that pass all four rules above."""

    def compute() -> Mask:
        mask = (
            nodes.flagged("ready", lambda node: node.ready)
            & tolerated(nodes, placement)
            & selected(nodes, placement)
        )
        return (
            mask
            if _tolerates(placement, (CORDON,))
            else mask & ~nodes.flagged("cordoned", lambda node: node.cordoned)
        )

    return nodes.memo(("suitable", placement), compute)


def tolerated(nodes: NodeTable, placement: Placement) -> Mask:
    def compute() -> Mask:
        return nodes.where("taints", lambda node: node.taints, lambda each: _tolerates(placement, each or ()))

    return nodes.memo(("tolerated", placement.tolerations), compute)


def selected(nodes: NodeTable, placement: Placement) -> Mask:
    def compute() -> Mask:
        mask = nodes.matching(placement.node_selector.requirements)
        return mask & nodes.selected(placement.node_affinity) if placement.node_affinity else mask

    return nodes.memo(("selected", placement), compute)


def _tolerates(placement: Placement, taints: tuple[Taint, ...]) -> bool:
    return all(any(each.tolerates(taint) for each in placement.tolerations) for taint in taints)
