"""A LeaderWorkerSet makes a StatefulSet of leaders, and for each leader a StatefulSet of workers."""

from collections.abc import Iterator

from priority_operator.analysis.inputs.manifests import Manifest, dig
from priority_operator.analysis.simulation.frameworks.members import (
    After,
    Member,
    Resource,
    alone_in_domain,
    count,
    marked,
    unique_key,
    with_more,
)
from priority_operator.analysis.simulation.pdb_status import scaled

NAME, GROUP_INDEX, WORKER_INDEX, _GROUP_KEY, _SIZE, _EXCLUSIVE, _SUBGROUP_EXCLUSIVE = (
    f"leaderworkerset.sigs.k8s.io/{each}"
    for each in (
        *("name", "group-index", "worker-index", "group-key"),
        *("size", "exclusive-topology", "subgroup-exclusive-topology"),
    )
)


def members(lws: Resource) -> Iterator[Member]:
    if _SUBGROUP_EXCLUSIVE in lws.annotations:
        raise ValueError(f"{_SUBGROUP_EXCLUSIVE} is not simulated")
    templates, topology = lws.spec["leaderWorkerTemplate"], lws.annotations.get(_EXCLUSIVE, "")
    if not (size := count(templates, "size", 1)):
        raise ValueError("size must be at least 1")
    annotations = {_SIZE: str(size)} | ({_EXCLUSIVE: topology} if topology else {})
    waits = lws.spec.get("startupPolicy") == "LeaderReady"
    first_renewed = count(_rolling_update(lws), "partition", 0)
    for group in range(count(lws.spec, "replicas", 1)):
        leader = f"{lws.name}-{group}"
        unit = leader if group >= first_renewed else ""
        labels = {NAME: lws.name, GROUP_INDEX: group, _GROUP_KEY: unique_key(f"{lws.namespace}/{leader}")}

        template = templates.get("leaderTemplate") or templates["workerTemplate"]
        template = _with_claims(marked(template, labels | {WORKER_INDEX: 0}, annotations), templates, leader)
        if topology:
            template = alone_in_domain(template, topology, _GROUP_KEY)
        yield Member(leader, f"StatefulSet/{lws.name}", template, leader, unit=unit)

        after = (After(leader, "running" if waits else "created"),)
        for index in range(1, size):
            name = f"{leader}-{index}"
            template = marked(templates["workerTemplate"], labels | {WORKER_INDEX: index}, annotations)
            template, follows = _with_claims(template, templates, name), leader if topology else ""
            yield Member(name, f"StatefulSet/{leader}", template, name, after, follows, topology, unit=unit)


def pace(lws: Resource) -> tuple[int, int]:
    """How many groups a rolling update may add, and how many it may leave unavailable."""
    rolling, groups = _rolling_update(lws), count(lws.spec, "replicas", 1)
    return (
        min(groups, scaled(rolling.get("maxSurge", 0), groups)),
        scaled(rolling.get("maxUnavailable", 1), groups, round_up=False),
    )


def _rolling_update(lws: Resource) -> Manifest:
    return dig(lws.spec, "rolloutStrategy", "rollingUpdateConfiguration")


def _with_claims(template: Manifest, templates: Manifest, pod: str) -> Manifest:
    for name in (each["metadata"]["name"] for each in templates.get("volumeClaimTemplates", ())):
        volume = {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{pod}"}}
        template = with_more(template, "volumes", volume)
    return template
