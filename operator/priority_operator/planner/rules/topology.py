"""Counting pods by topology domain, for the affinity and spread rules."""

from collections.abc import Iterable

from priority_operator.model.arrays import Ints, Mask, totals
from priority_operator.model.placement import PodTerm
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft, Hold


def term_matches(draft: Draft, term: PodTerm, home: str, other: Template) -> bool:
    """Whether a term of a pod in namespace `home` selects the other pod."""
    if term.namespace_selector is None:
        in_scope = other.namespace in (term.namespaces or (home,))
    else:
        labels = draft.cluster.namespace_labels(other.namespace)
        in_scope = other.namespace in term.namespaces or term.namespace_selector.matches(labels)
    return in_scope and term.label_selector is not None and term.label_selector.matches(other.labels)


def matched_by(draft: Draft, term: PodTerm, home: str) -> Mask:
    scope = None if term.namespace_selector else term.namespaces or (home,)
    # By its hash, or the cache of columns would keep large terms long after their pods have gone.
    return draft.templates.column(
        ("term", hash(term), home), lambda other: term_matches(draft, term, home, other), namespaces=scope
    )


def in_domain(domains: Ints, per_node: Ints) -> Ints:
    """For each node, the sum over its domain; 0 for a node in none."""
    sums = totals(domains, per_node, len(domains) + 1)
    sums[0] = 0
    return sums[domains]


def count_holds(draft: Draft, holds: Iterable[Hold]) -> tuple[Ints, Ints]:
    """Pending pods that hold room on each node: those of our plans, and those that others nominated.

    Ours will be bound, so they count throughout their topology domain. The others count only on their own
    node, as they do for the scheduler.
    """
    ours, others = draft.nodes.zeros(), draft.nodes.zeros()
    for hold in holds:
        (ours if hold.ours else others)[hold.slot] += 1
    return ours, others
