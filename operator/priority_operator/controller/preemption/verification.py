"""Proves, by reading the server itself, that the parts of the view on which a plan rests are current."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

from priority_operator.client.cache import Cache
from priority_operator.model.store import Store
from priority_operator.planner.devices.needs import uses_devices
from priority_operator.planner.plan import Assignment
from priority_operator.planner.rules.volumes import claims_of
from priority_operator.policy.cluster import Cluster

_AT_ONCE = 64


async def rules_are_current(cache: Cache, cluster: Cluster, assignments: Sequence[Assignment]) -> bool:
    lists: list[Store[Any]] = [cluster.classes, cluster.eviction_policies, cluster.priority_policies]
    if any(uses_devices(cluster, each.pod.template) for each in assignments):
        lists.append(cluster.device_classes)
    objects: list[tuple[Store[Any], str]] = [
        (cluster.nodes, node) for node in {each.node for each in assignments}
    ]
    namespaces = set()
    for each in assignments:
        placement = each.pod.template.placement
        if (
            cluster.eviction_policies
            or cluster.priority_policies
            or placement.affinity
            or placement.anti_affinity
        ):
            namespaces |= {each.pod.namespace, *(victim.pod.namespace for victim in each.victims)}
        objects += [(cluster.claims, claim.key) for claim in claims_of(cluster, each.pod.template)]
        if uses_devices(cluster, each.pod.template):
            objects += _of_devices(cluster, each)
    objects += [(cluster.namespaces, name) for name in namespaces]
    proofs: list[tuple[object, Any]] = [(store.kind, partial(cache.has_all, store)) for store in lists]
    proofs += [((store.kind, key), partial(cache.has_object, store, key)) for store, key in objects]
    for start in range(0, len(proofs), _AT_ONCE):
        if not all(
            await asyncio.gather(*(cache.recently(*each) for each in proofs[start : start + _AT_ONCE]))
        ):
            return False
    return True


def _of_devices(cluster: Cluster, assignment: Assignment) -> list[tuple[Store[Any], str]]:
    pod, table = assignment.pod, cluster.devices
    claims = {f"{pod.namespace}/{each.claim}" for each in pod.template.device_claims if each.claim}
    claims.update(*(table.by_user.get(each.pod.uid, ()) for each in assignment.victims))
    node = table.layout.on(cluster.node_table.slots.get(assignment.node, -1))
    return [
        *((cluster.device_claims, key) for key in claims),
        *((cluster.slices, part.slice.key) for part in node.parts),
    ]


async def pods_are_current(cache: Cache, cluster: Cluster, assignments: Sequence[Assignment]) -> bool:
    nodes = {each.node for each in assignments}
    keys = {pod.key for each in assignments for pod in (each.pod, *(victim.pod for victim in each.victims))}
    # Victims also make room for the other pods that are nominated there.
    keys |= {pod.key for pod in cluster.nominated.values() if pod.nominated in nodes}
    proofs = [cache.has_pods_of(node) for node in nodes]
    proofs += [cache.has_object(cluster.pods, key) for key in keys]
    return all(await asyncio.gather(*proofs))
