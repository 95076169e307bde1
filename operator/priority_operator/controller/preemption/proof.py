"""Proves, by reading the server itself, that the parts of the view on which a plan rests are current."""

import asyncio
from functools import partial
from typing import Any

from priority_operator.controller.context import Context
from priority_operator.model.store import Store
from priority_operator.planner.disruptions import spends_disruption
from priority_operator.planner.plan import Plan
from priority_operator.planner.rules.volumes import claims_of


async def rules_are_current(context: Context, plan: Plan) -> bool:
    cluster, cache = context.cluster, context.cache
    lists: list[Store[Any]] = [cluster.classes, cluster.eviction_policies, cluster.priority_policies]
    objects: list[tuple[Store[Any], str]] = [(cluster.nodes, plan.node)]
    pods = [plan.pod, *(victim.pod for victim in plan.victims)]
    placement = plan.pod.template.placement
    if (
        cluster.eviction_policies
        or cluster.priority_policies
        or placement.affinity
        or placement.anti_affinity
    ):
        objects += [(cluster.namespaces, name) for name in {pod.namespace for pod in pods}]
    objects += [(cluster.claims, claim.key) for claim in claims_of(cluster, plan.pod.template)]
    proofs = [cache.recently(store.kind, partial(cache.has_all, store)) for store in lists]
    proofs += [
        cache.recently((store.kind, key), partial(cache.has_object, store, key)) for store, key in objects
    ]
    return all(await asyncio.gather(*proofs))


def covering_pdbs(context: Context, plan: Plan) -> list[str]:
    return sorted(
        {pdb.key for victim in plan.victims for pdb in context.cluster.pdb_index.over(victim.pod.template)}
    )


async def pdbs_allow(context: Context, plan: Plan, keys: list[str]) -> bool:
    """Whether all remaining victims together fit each PDB as the server has it now."""
    cluster = context.cluster
    paths = (cluster.pdbs.kind.path(*key.split("/")) for key in keys)
    replies = await asyncio.gather(*(context.api.send("GET", path) for path in paths))
    victims = [pod for victim in plan.victims if (pod := cluster.current(victim.pod)) and not pod.deadline]
    for pdb in map(cluster.pdbs.read, replies):
        covered = [pod for pod in victims if pdb.covers(pod.namespace, pod.template.labels)]
        if sum(spends_disruption(pod, pdb) for pod in covered) > pdb.allowed:
            return False
    return True
