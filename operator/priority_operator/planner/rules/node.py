"""Cordons, taints, node selectors, node affinity and declared features: what no eviction changes.

The scheduler does not look at a node's readiness, only at the taints that follow from it.
"""

from collections.abc import Iterator

from priority_operator.model.arrays import Mask
from priority_operator.model.nodes import CORDON, NodeTable
from priority_operator.model.placement import Placement, tolerates_all
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check


def cordons(draft: Draft, template: Template) -> Iterator[Check]:
    yield Check(Reason.Cordoned, _cordoned(draft.nodes, template.placement))


def taints(draft: Draft, template: Template) -> Iterator[Check]:
    yield Check(Reason.Taint, ~tolerated(draft.nodes, template.placement))


def node_affinity(draft: Draft, template: Template) -> Iterator[Check]:
    yield Check(Reason.NodeAffinity, ~selected(draft.nodes, template.placement))


def declared_features(draft: Draft, template: Template) -> Iterator[Check]:
    if features := template.placement.features:
        yield Check(Reason.MissingFeature, ~_declaring(draft.nodes, features), detail=", ".join(features))


def suitable(nodes: NodeTable, placement: Placement) -> Mask:
    """The nodes that pass all four rules above."""

    def compute() -> Mask:
        in_service = _declaring(nodes, placement.features) & ~_cordoned(nodes, placement)
        return in_service & tolerated(nodes, placement) & selected(nodes, placement)

    return nodes.allowed_by(placement, "all rules", compute)


def _declaring(nodes: NodeTable, features: tuple[str, ...]) -> Mask:
    """Where no node declares anything, the cluster is too old to ask for it."""
    if not features or not nodes.flagged("declares", lambda node: bool(node.features)).any():
        return nodes.present
    return nodes.where("features", lambda node: node.features, lambda each: set(features) <= set(each or ()))


def _cordoned(nodes: NodeTable, placement: Placement) -> Mask:
    return nodes.flagged("cordoned", lambda node: node.cordoned) & (
        not tolerates_all(placement.tolerations, (CORDON,))
    )


def tolerated(nodes: NodeTable, placement: Placement) -> Mask:
    def compute() -> Mask:
        return nodes.where(
            "taints", lambda node: node.taints, lambda each: tolerates_all(placement.tolerations, each or ())
        )

    return nodes.allowed_by(placement, "taints", compute)


def selected(nodes: NodeTable, placement: Placement) -> Mask:
    def compute() -> Mask:
        mask = nodes.matching(placement.node_selector.requirements)
        return mask & nodes.selected(placement.node_affinity) if placement.node_affinity else mask

    return nodes.allowed_by(placement, "affinity", compute)
