"""Required pod affinity, and anti-affinity in both directions.

The API server folds `matchLabelKeys` into these selectors when it admits a pod.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

import numpy as np

from priority_operator.model.arrays import Mask
from priority_operator.model.placement import WHOLE_CLUSTER, PodTerm
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft, Hold
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check, NeededPods, by_template
from priority_operator.planner.rules.topology import count_holds, in_domain, matched_by, term_matches


def pod_affinity(draft: Draft, template: Template) -> Iterator[Check | NeededPods]:
    terms = template.placement.affinity
    if not terms:
        return

    def is_partner(other: Template) -> bool:
        return all(term_matches(draft, term, template.namespace, other) for term in terms)

    partners = partners_of(draft, template)
    domains = [draft.nodes.domains(term.topology_key) for term in terms]
    present = draft.per_node(draft.rows_of(partners))
    if template.lifecycle.gang:  # its members are placed together, so they can count on each other
        fellows = draft.holds_against(
            template, lambda other: template.lifecycle.same_gang(other.lifecycle) and is_partner(other)
        )
        present = present + count_holds(draft, fellows)[0]
    counts = [in_domain(each, present) for each in domains]
    if is_partner(template) and not np.any(counts):
        # The first pod of a group that attracts itself may go anywhere, and the rest must follow it.
        held = count_holds(draft, draft.holds_against(template, is_partner))[0]
        counts = [in_domain(each, held) for each in domains]
        yield Check(Reason.PodAffinity, np.min(counts if np.any(counts) else domains, axis=0) == 0)
    else:
        fewest = np.min(counts, axis=0)
        yield Check(Reason.PodAffinity, fewest == 0)
        yield NeededPods(partners, fewest - 1)


def partners_of(draft: Draft, template: Template) -> Mask:
    """The scheduler counts only pods that match all of the terms."""
    matches = [matched_by(draft, term, template.namespace) for term in template.placement.affinity]
    partners: Mask = np.logical_and.reduce(matches)
    return partners


def own_anti_affinity(draft: Draft, template: Template) -> Iterator[Check]:
    for term in template.placement.anti_affinity:
        holds = draft.holds_against(template, partial(term_matches, draft, term, template.namespace))
        yield _apart(draft, term.topology_key, matched_by(draft, term, template.namespace), holds, "its own")


def others_anti_affinity(draft: Draft, template: Template) -> Iterator[Check]:
    repelling: defaultdict[str, Mask] = defaultdict(lambda: np.zeros(len(draft.templates), bool))
    for key, slots in _running_repellers(draft, template):
        repelling[key][slots] = True
    holds: defaultdict[str, list[Hold]] = defaultdict(list)
    for (term, home), carriers in draft.repelling_holds.items():
        if repels(draft, term, home, template):
            holds[term.topology_key] += (
                each for each in carriers.values() if each.pod.priority >= template.priority
            )
    for key in sorted(repelling.keys() | holds.keys()):
        yield _apart(draft, key, repelling[key], holds[key], "another pod's")


def repels(draft: Draft, term: PodTerm, home: str, template: Template) -> bool:
    """A term whose topology key no node has keeps nobody away."""
    has_domains = term.topology_key == WHOLE_CLUSTER or draft.nodes.has_label(term.topology_key)
    return has_domains and term_matches(draft, term, home, template)


def _running_repellers(draft: Draft, template: Template) -> list[tuple[str, list[int]]]:
    """For each term by which running pods keep this one away: its topology key, and their templates."""
    return draft.memo(
        ("repelling", template),
        lambda: [
            (term.topology_key, list(draft.templates.repellers[term, home]))
            for term, home in draft.templates.may_repel(template)
            if repels(draft, term, home, template)
        ],
    )


def _apart(draft: Draft, key: str, templates: Mask, holds: Iterable[Hold], whose: str) -> Check:
    domains = draft.nodes.domains(key)
    ours, others = count_holds(draft, holds)
    excess = in_domain(domains, draft.per_node(draft.rows_of(templates)) + ours) + others * (domains > 0)
    return Check(Reason.AntiAffinity, excess, by_template(draft, templates), whose)
