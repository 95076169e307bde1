"""Topology spread constraints that say DoNotSchedule."""

from collections.abc import Iterator

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.model.placement import PodTerm, Spread
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check, by_template
from priority_operator.planner.rules.node import selected, tolerated
from priority_operator.planner.rules.topology import count_holds, in_domain, matched_by, term_matches

# From this minor version an empty selector counts all the running pods of the namespace. Before it, none.
_EMPTY_SELECTS_ALL_FROM = 38


def topology_spread(draft: Draft, template: Template) -> Iterator[Check]:
    if constraints := template.placement.spread:
        labelled = np.logical_and.reduce([draft.nodes.domains(each.topology_key) > 0 for each in constraints])
        yield Check(Reason.TopologySpread, ~labelled, detail="a topology label is missing")
        for constraint in constraints:
            yield _skew(draft, template, constraint, labelled)


def peers_of(draft: Draft, template: Template, constraint: Spread) -> Mask:
    """The running pods that count towards the skew."""
    term = _term(template, constraint)
    if term.label_selector is None or _counts_only_nominations(draft, term):
        return np.zeros(len(draft.templates), bool)
    return matched_by(draft, term, template.namespace)


def _counts_only_nominations(draft: Draft, term: PodTerm) -> bool:
    empty = term.label_selector is not None and term.label_selector.empty
    return empty and draft.nodes.newest_kubelet < _EMPTY_SELECTS_ALL_FROM


def _term(template: Template, constraint: Spread) -> PodTerm:
    selector = constraint.label_selector
    return PodTerm(
        constraint.topology_key, selector and selector.narrowed(constraint.match_label_keys, template.labels)
    )


def _skew(draft: Draft, template: Template, constraint: Spread, eligible: Mask) -> Check:
    if constraint.node_affinity_policy == "Honor":
        eligible = eligible & selected(draft.nodes, template.placement)
    if constraint.node_taints_policy == "Honor":
        eligible = eligible & tolerated(draft.nodes, template.placement)
    domains = draft.nodes.domains(constraint.topology_key) * eligible
    term, peers = _term(template, constraint), peers_of(draft, template, constraint)

    def is_peer(other: Template) -> bool:
        return term_matches(draft, term, template.namespace, other)

    counted = draft.staying & peers[draft.running.template]
    counted[draft.terminating] = False
    running = draft.per_node(np.flatnonzero(counted))
    ours, others = count_holds(draft, draft.holds_against(template, is_peer))
    if _counts_only_nominations(draft, term):
        ours, others = draft.nodes.zeros(), ours + others
    counts = in_domain(domains, running + ours)

    # The skew is measured from the emptiest domain. Others' nominations count only for their own node, and
    # can make that node's domain no longer the emptiest.
    per_domain = np.sort(counts[np.unique(domains, return_index=True)[1][int(not eligible.all()) :]])
    fewest = draft.nodes.zeros()
    if len(per_domain) >= constraint.min_domains:
        runner_up = per_domain[1] if len(per_domain) > 1 else np.iinfo(np.int64).max
        fewest = np.where(counts == per_domain[0], np.minimum(counts + others, runner_up), per_domain[0])
    excess = counts + others + is_peer(template) - fewest - constraint.max_skew
    return Check(Reason.TopologySpread, excess, by_template(draft, peers), constraint.topology_key)
