"""Equivalence classes: pods that no PriorityClass, policy or PDB can tell apart.

Each pod of a StatefulSet or an indexed Job has a template of its own, for the sake of a label that
hardly anything selects by. Judging each in turn would hold up the event loop for seconds.
"""

from collections.abc import Callable
from functools import cache

from priority_operator.model.hashed import HashedLabels
from priority_operator.model.pods import Template
from priority_operator.policy.cluster import NAME_LABEL, Cluster


def once_per_equivalence_class[T](
    cluster: Cluster, answer: Callable[[Template], T]
) -> Callable[[Template], T]:
    """Caches an answer that depends only on a pod's namespace, class, kind of owner and selected labels.

    The cache is good until the view next changes.
    """
    known: dict[tuple[object, ...], T] = {}

    @cache
    def selected_labels(namespace: str) -> set[str]:
        policies = (policy.pods for policy in cluster.eviction_policies.values())
        selected = {each.key for selector in policies for each in selector.requirements}
        ours = [NAME_LABEL] if namespace == cluster.home else []
        return {*ours, *selected, *cluster.pdb_index.selected_labels(namespace)}

    def shared(template: Template) -> T:
        selected = selected_labels(template.namespace)
        labels = template.labels if selected else {}
        if type(labels) is HashedLabels:  # too many to compare
            return answer(template)
        traits = (
            template.namespace,
            template.class_name,
            template.class_was_defaulted,
            template.priority,
            template.owner_kind,
            template.lifecycle.pause_only,
            *[label for label in labels.items() if label[0] in selected],
        )
        if traits not in known:
            known[traits] = answer(template)
        return known[traits]

    return shared
