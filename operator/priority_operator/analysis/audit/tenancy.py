"""Finds tenants who could fill the cluster with a high class, and so displace everyone else."""

from collections.abc import Iterator

from priority_operator.analysis.checks.findings import Finding
from priority_operator.analysis.inputs.inventory import Inventory
from priority_operator.model.objects import PriorityClass
from priority_operator.planner.reasons import abridged
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.priority import breaches, enforced, policies_over

# A tenant chooses which kind of pod to make, so a quota must cover both.
_POD_SCOPES = [frozenset({"NotBestEffort", each}) for each in ("Terminating", "NotTerminating")]


def is_system_namespace(cluster: Cluster, namespace: str) -> bool:
    return namespace.startswith("kube-") or namespace.endswith("-system") or namespace == cluster.home


def unlimited_classes(inventory: Inventory) -> Iterator[Finding]:
    cluster, lowest = inventory.cluster, dict[str, int]()
    for template in {pod.template for pod in cluster.pods.values()}:
        lowest[template.namespace] = min(template.priority, lowest.get(template.namespace, template.priority))
    two_lowest = sorted(lowest.items(), key=lambda each: each[1])[:2]
    classes = sorted(
        (each for each in cluster.classes.values() if not each.name.startswith("system-")),
        key=lambda each: (-each.value, each.name),
    )
    for namespace in cluster.namespaces:
        if is_system_namespace(cluster, namespace):
            continue
        # An empty `default` is no tenant, but a class that a policy grants is meant to be used.
        used = namespace != "default" or namespace in lowest
        floors = [priority for other, priority in two_lowest if other != namespace and used]
        granted = {
            name for each in policies_over(cluster, namespace) for name in each.spec.allowed_classes or ()
        }
        names = tuple(
            each.name
            for each in classes
            if each.value > min(floors, default=each.value)
            or (each.name in granted and each.value > classes[-1].value)
            if _can_displace_others(cluster, namespace, each)
            and not _limited(inventory, namespace, each.name)
        )
        if names:
            message = f"it may use {abridged(names)} without limit, and displace others' pods"
            fix = f"add a ResourceQuota for class {names[0]}, or forbid the class with a PriorityPolicy"
            yield Finding(
                "unlimited-class", message, fix, namespace=namespace, object=f"Namespace/{namespace}"
            )


def _can_displace_others(cluster: Cluster, namespace: str, used: PriorityClass) -> bool:
    if enforced(breaches(cluster, namespace, used.name, used.value)):
        return False
    if used.preemption_policy != "Never":
        return True
    labels = cluster.namespace_labels(namespace)
    return used.annotated and not any(
        each.spec.as_preemptor.victims_from == "SameNamespace" and each.pods.empty and each.covers(labels, {})
        for each in cluster.eviction_policies.values()
    )


def _limited(inventory: Inventory, namespace: str, class_name: str) -> bool:
    quotas = [each for each in inventory.quotas_in(namespace) if each.caps]
    return all(any(each.covers(class_name, scopes) for each in quotas) for scopes in _POD_SCOPES)
