"""Which parts of the view a plan rests on, as checks that compare each with the API server."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from priority_operator.client.cache import Cache, Check
from priority_operator.execution.actions import Verify
from priority_operator.model.deployments import deployment_key
from priority_operator.model.store import Store
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.plan import Assignment
from priority_operator.planner.rules.volumes import claims_of
from priority_operator.policy.cluster import Cluster


def checks_for(cache: Cache, cluster: Cluster, verify: Verify) -> list[Check]:
    assignments = verify.assignments
    kinds: list[Store[Any]] = [cluster.classes, cluster.eviction_policies, cluster.priority_policies]
    if any(uses_devices(cluster, each.pod.template) for each in assignments):
        kinds.append(cluster.device_classes)
        if cache.is_served(cluster.device_taint_rules):
            kinds.append(cluster.device_taint_rules)
    stores = {(store.kind, key): store for each in assignments for store, key in _objects(cluster, each)}
    checks = [Check(partial(cache.has_all, store), shared_as=store.kind) for store in kinds]
    checks += [
        Check(partial(cache.has_object, store, key), shared_as=(kind, key))
        for (kind, key), store in stores.items()
    ]
    return (
        checks + _pod_checks(cache, cluster, assignments, verify.replacements) if verify.with_pods else checks
    )


def _objects(cluster: Cluster, assignment: Assignment) -> Iterator[tuple[Store[Any], str]]:
    pod, placement = assignment.pod, assignment.pod.template.placement
    yield cluster.nodes, assignment.node
    for victim in assignment.victims:
        if victim.move:
            yield cluster.nodes, victim.move.node
            if key := deployment_key(victim.pod.template.lifecycle.workload):
                yield cluster.deployments, key
    # Only policies and pod affinity select by a namespace's labels.
    if (
        cluster.eviction_policies
        or cluster.priority_policies
        or placement.affinity
        or placement.anti_affinity
    ):
        yield cluster.namespaces, pod.namespace
        yield from ((cluster.namespaces, victim.pod.namespace) for victim in assignment.victims)
    yield from ((cluster.claims, claim.key) for claim in claims_of(cluster, pod.template))
    if uses_devices(cluster, pod.template):
        yield from _of_devices(cluster, assignment)


def _of_devices(cluster: Cluster, assignment: Assignment) -> list[tuple[Store[Any], str]]:
    pod, table = assignment.pod, cluster.devices
    claims = {f"{pod.namespace}/{each.claim}" for each in pod.template.device_claims if each.claim}
    claims.update(*(table.by_user.get(each.pod.uid, ()) for each in assignment.victims))
    node = table.layout.on(cluster.node_table.slots.get(assignment.node, -1))
    return [
        *((cluster.device_claims, key) for key in claims),
        *((cluster.slices, part.slice.key) for part in node.parts),
    ]


def _pod_checks(
    cache: Cache, cluster: Cluster, assignments: Sequence[Assignment], more: Sequence[str]
) -> list[Check]:
    nodes = {each.node for each in assignments}
    keys = {pod.key for each in assignments for pod in (each.pod, *(victim.pod for victim in each.victims))}
    # Victims also make room for the other pods that are nominated there.
    keys |= {pod.key for pod in cluster.nominated.values() if pod.nominated in nodes}
    keys.update(more)
    return [
        *(Check(partial(cache.has_pods_of, node)) for node in nodes),
        *(Check(partial(cache.has_object, cluster.pods, key)) for key in keys),
    ]
