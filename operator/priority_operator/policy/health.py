"""What a policy's status says about it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from priority_operator.model.pods import Template
from priority_operator.policy.classes import class_errors
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.enforcement import Gap
from priority_operator.policy.equivalence import once_per_equivalence_class
from priority_operator.policy.policies import EvictionPolicy, PriorityPolicy
from priority_operator.policy.priority import namespace_default, pod_breaches, policies_over
from priority_operator.policy.terms import terms_of

_NO_RIGHT = (
    False,
    "CannotOverridePDBs",
    "overridePDBsAfter and ignorePDBs have no effect: the operator may not delete pods. Grant that with "
    "`manifests --allow-pdb-override` or the Helm value allowPdbOverride. All else is in force.",
)


class Health(NamedTuple):
    ready: bool
    reason: str
    message: str
    counts: dict[str, int]


def priority_health(cluster: Cluster, gaps: dict[str, Gap]) -> dict[str, Health]:
    covered: dict[str, list[str]] = {name: [] for name in cluster.priority_policies}
    for namespace in sorted(cluster.namespaces):
        for policy in policies_over(cluster, namespace):
            covered[policy.name].append(namespace)
    violations = _running_pods_by(
        cluster, "breaches", lambda template: [each.name for each in pod_breaches(cluster, template)]
    )
    return {
        name: _health(
            policy,
            list(_remarks(cluster, policy, covered[name], gaps.get(name))),
            namespaces=len(covered[name]),
            violations=violations[name],
        )
        for name, policy in cluster.priority_policies.items()
    }


def eviction_health(cluster: Cluster) -> dict[str, Health]:
    pods = _running_pods_by(cluster, "policies", lambda each: terms_of(cluster, each).policies)
    return {
        name: _health(
            policy,
            [_NO_RIGHT] if policy.spec.deletes_pods and not cluster.may_delete_pods else [],
            pods=pods[name],
        )
        for name, policy in cluster.eviction_policies.items()
    }


def _running_pods_by(cluster: Cluster, key: str, names: Callable[[Template], Sequence[str]]) -> Counter[str]:
    running, counts = cluster.running, Counter[str]()
    column = running.templates.column(
        key, once_per_equivalence_class(cluster, lambda each: tuple(names(each)) or 0), object
    )
    pods = np.bincount(running.template[running.used], minlength=len(column))
    slots = np.flatnonzero(column.astype(bool) & (pods > 0))
    for found, count in zip(column[slots].tolist(), pods[slots].tolist(), strict=True):
        for name in found:
            counts[name] += count
    return counts


def _health(
    policy: PriorityPolicy | EvictionPolicy, remarks: list[tuple[bool, str, str]], **counts: int
) -> Health:
    if policy.problem:
        message = f"{policy.problem}. No pod that it may cover is evicted until it is fixed."
        return Health(False, "Unreadable", message, counts)
    if not remarks:
        return Health(True, "Active", "The policy is in force.", counts)
    ready, reason, _ = min(remarks, key=lambda remark: remark[0])
    return Health(ready, reason, " ".join(text for _, _, text in remarks), counts)


def _remarks(
    cluster: Cluster, policy: PriorityPolicy, namespaces: list[str], gap: Gap | None
) -> Iterator[tuple[bool, str, str]]:
    """Each says whether the policy still does all that it was asked to."""
    spec, default = policy.spec, cluster.global_default
    if gap:
        yield False, gap.reason, f"The policy is not in force as written: {gap.cause}. To fix it, {gap.fix}."
    if name := spec.default_class:
        named = cluster.classes.get(name)
        if not named or class_errors(named.name, named.value):
            yield (
                False,
                "DefaultClassMissing",
                f"The default class {name} is missing or flagged, and is not applied.",
            )
        else:
            for namespace in namespaces:
                winner = namespace_default(cluster, namespace)
                if winner != named:
                    outcome = f"{winner.name} is applied" if winner else "none is applied"
                    cause = "another policy names a lower default, or a policy does not allow it"
                    yield (
                        False,
                        "DefaultClassOverruled",
                        f"In namespace {namespace} {outcome}, not {name}: {cause}.",
                    )
                    break
    if default and spec.max_priority is not None and default.value > spec.max_priority:
        text = (
            f"The global default {default.name} ({default.value}) exceeds maxPriority, and is never refused."
        )
        yield True, "GlobalDefaultExceedsMax", text
