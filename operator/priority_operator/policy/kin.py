"""Pods that no class, policy or PDB can tell apart.

Each pod of a StatefulSet or an indexed Job has a template of its own, for the sake of a label that
hardly anything selects by. Judging each in turn would hold up the event loop for seconds.
"""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

from priority_operator.model.pods import Template
from priority_operator.policy.cluster import NAME_LABEL, Cluster

T = TypeVar("T")


def once_per_kin(cluster: Cluster, answer: Callable[[Template], T]) -> Callable[[Template], T]:
    """For an answer that rests on a pod's namespace, class, kind of owner and selected labels alone.

    What is returned is good until the view next changes.
    """
    known: dict[tuple[object, ...], T] = {}

    @cache
    def telling_labels(namespace: str) -> set[str]:
        policies = (policy.pods for policy in cluster.eviction_policies.values())
        selected = {each.key for selector in policies for each in selector.requirements}
        return {NAME_LABEL, *selected, *cluster.pdb_index.selected_labels(namespace)}

    def shared(pod: Template) -> T:
        kin = (
            pod.namespace,
            pod.class_name,
            pod.class_was_defaulted,
            pod.priority,
            pod.owner_kind,
            *map(pod.labels.get, telling_labels(pod.namespace)),
        )
        if kin not in known:
            known[kin] = answer(pod)
        return known[kin]

    return shared
