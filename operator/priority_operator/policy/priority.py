"""What PriorityPolicies mean for a pod: which classes it may use, and which it gets by default."""

from collections.abc import Iterator
from functools import cache

from priority_operator.model.objects import PriorityClass
from priority_operator.model.pods import Template
from priority_operator.policy.classes import class_errors
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.policies import PriorityPolicy
from priority_operator.policy.resources import PrioritySpec


def exempt_namespaces(cluster: Cluster) -> tuple[str, ...]:
    return "kube-system", cluster.home


def policies_over(cluster: Cluster, namespace: str) -> list[PriorityPolicy]:
    if namespace in exempt_namespaces(cluster):
        return []
    labels = cluster.namespace_labels(namespace)
    return [policy for _, policy in sorted(cluster.priority_policies.items()) if policy.covers(labels, {})]


def allows(spec: PrioritySpec, class_name: str, value: int) -> bool:
    listed = spec.allowed_classes is None or class_name in spec.allowed_classes
    return listed and (spec.max_priority is None or value <= spec.max_priority)


def allowance(policy: PriorityPolicy) -> str:
    """The sentence that a refused user reads."""
    spec, limits = policy.spec, []
    if spec.allowed_classes is not None:
        limits.append(
            f"the classes {', '.join(spec.allowed_classes)}" if spec.allowed_classes else "no class"
        )
    if spec.max_priority is not None:
        limits.append(f"a priority of at most {spec.max_priority}")
    return f"PriorityPolicy {policy.name} allows {' with '.join(limits)}"


def breaches(cluster: Cluster, namespace: str, class_name: str, value: int) -> list[PriorityPolicy]:
    """The policies broken by naming this class."""
    if not class_name or (cluster.global_default and cluster.global_default.name == class_name):
        return []
    return [each for each in policies_over(cluster, namespace) if not allows(each.spec, class_name, value)]


def pod_breaches(cluster: Cluster, template: Template) -> list[PriorityPolicy]:
    if template.class_was_defaulted:
        return []
    return breaches(cluster, template.namespace, template.class_name, template.priority)


def enforced(policies: list[PriorityPolicy]) -> list[PriorityPolicy]:
    return [policy for policy in policies if policy.spec.mode == "Enforce"]


def namespace_default(cluster: Cluster, namespace: str) -> PriorityClass | None:
    """Of the usable defaults that policies name, the lowest: the strictest wins."""
    return min(_usable_defaults(cluster, namespace), key=lambda each: (each.value, each.name), default=None)


def _usable_defaults(cluster: Cluster, namespace: str) -> Iterator[PriorityClass]:
    for policy in policies_over(cluster, namespace):
        named = cluster.classes.get(policy.spec.default_class or "")
        if not named or class_errors(named.name, named.value):
            continue
        if not enforced(breaches(cluster, namespace, named.name, named.value)):
            yield named


def class_on_admission(cluster: Cluster, namespace: str, class_name: str) -> PriorityClass | None:
    if class_name:
        return cluster.classes.get(class_name)
    return namespace_default(cluster, namespace) or cluster.global_default


def replacement_priority(cluster: Cluster, template: Template) -> int:
    """The number that the pod's controller would get for it today."""
    asked_for = "" if template.class_was_defaulted else template.class_name
    admitted = class_on_admission(cluster, template.namespace, asked_for)
    return admitted.value if admitted else template.priority if asked_for else 0


def outranked_by_default(cluster: Cluster, value: int) -> int:
    """How many running pods with no class would come back higher under a global default of this value."""
    running = cluster.running
    has_default = cache(lambda namespace: bool(namespace_default(cluster, namespace)))
    below = running.templates.column(
        ("classless below", value),
        lambda each: not each.class_name and each.priority < value and not has_default(each.namespace),
    )
    return int((below[running.template] & running.used).sum())
