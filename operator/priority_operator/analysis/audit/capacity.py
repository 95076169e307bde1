"""How much of each node pool is requested, by priority."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import msgspec

from priority_operator.planner.devices.usage import usage
from priority_operator.planner.draft import Draft
from priority_operator.policy.cluster import Cluster

ALL_NODES = "all nodes"
_DEVICES = "devices"
_POOL_LABELS = (
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "node.kubernetes.io/instance-type",
)


class Band(msgspec.Struct, frozen=True):
    priority: int
    classes: tuple[str, ...]
    share: float


class Capacity(msgspec.Struct, frozen=True):
    pool: str
    nodes: int
    resource: str
    bands: list[Band]  # the highest priority first


def capacity(cluster: Cluster, pool_label: str = "") -> list[Capacity]:
    draft = Draft(cluster, 0, terminating_stay=True)
    return [each for pool, nodes in pools_of(cluster, pool_label) for each in _of_pool(draft, pool, nodes)]


def shown_resources(names: Iterable[str]) -> list[str]:
    shown = (each for each in names if each in ("cpu", "memory") or "/" in each)
    return sorted(shown, key=lambda each: ("/" in each, each))


def pools_of(cluster: Cluster, pool_label: str) -> list[tuple[str, list[str]]]:
    """The whole cluster first, then each pool if there are several."""
    labels = (pool_label,) if pool_label else _POOL_LABELS
    pools: defaultdict[str, list[str]] = defaultdict(list)
    for name, node in cluster.nodes.items():
        pools[next((node.labels[each] for each in labels if each in node.labels), "other")].append(name)
    return [(ALL_NODES, list(cluster.nodes)), *(sorted(pools.items()) if len(pools) > 1 else ())]


def _of_pool(draft: Draft, pool: str, nodes: list[str]) -> list[Capacity]:
    cluster = draft.cluster
    supply: Counter[str] = Counter()
    for name in nodes:
        supply.update(cluster.nodes[name].allocatable)
    requested = defaultdict[str, defaultdict[int, float]](lambda: defaultdict(float))
    classes: defaultdict[int, set[str]] = defaultdict(set)
    for template, count in Counter(
        pod.template for name in nodes for pod in cluster.running.pods_on(name)
    ).items():
        classes[template.priority].add(template.class_name or "no class")
        for resource, amount in template.requests.items():
            requested[resource][template.priority] += amount * count
    devices, slots = usage(draft), [cluster.node_table.slots[name] for name in nodes]
    for part in (part for slot in slots for part in devices.layout.on(slot).parts):
        if part.slice.node:
            supply[f"{part.slice.driver}/{_DEVICES}"] += len(part.slice.devices)
    for driver, amounts in devices.by_driver.items():
        for row in (row for name in nodes for row in cluster.running.on_node.get(name, ()) if amounts[row]):
            requested[f"{driver}/{_DEVICES}"][cluster.running.pod(row).priority] += float(amounts[row])
    return [
        Capacity(
            pool,
            len(nodes),
            resource,
            [
                Band(priority, tuple(sorted(classes[priority])), amount / supply[resource])
                for priority, amount in sorted(requested[resource].items(), reverse=True)
            ],
        )
        for resource in shown_resources(supply)
    ]
