"""A RayCluster makes its head, and then the pods of each worker group."""

from collections.abc import Iterator

from priority_operator.analysis.inputs.manifests import Manifest, dig
from priority_operator.analysis.simulation.frameworks.members import (
    After,
    Member,
    Resource,
    count,
    marked,
    with_more,
)

NAME, NODE_TYPE, GROUP = "ray.io/cluster", "ray.io/node-type", "ray.io/group"
_REPLICA = "ray.io/worker-group-replica-name"
# What KubeRay asks for the containers that it adds.
_AUTOSCALER = {side: {"cpu": "500m", "memory": "512Mi"} for side in ("requests", "limits")}
_WAITS_FOR_HEAD = {side: {"cpu": "200m", "memory": "256Mi"} for side in ("requests", "limits")}


def members(cluster: Resource) -> Iterator[Member]:
    owner, head = f"RayCluster/{cluster.name}", cluster.spec["headGroupSpec"]["template"]
    if cluster.spec.get("enableInTreeAutoscaling"):
        resources = dig(cluster.spec, "autoscalerOptions").get("resources", _AUTOSCALER)
        head = with_more(head, "containers", {"name": "autoscaler", "resources": resources})
    head = marked(head, {NAME: cluster.name, NODE_TYPE: "head", GROUP: "headgroup"})
    yield Member(f"{cluster.name}-head", owner, head, "head")

    for group in cluster.spec.get("workerGroupSpecs", ()):
        name, hosts = group["groupName"], count(group, "numOfHosts", 1)
        template = marked(group["template"], {NAME: cluster.name, NODE_TYPE: "worker", GROUP: name})
        template = with_more(template, "initContainers", {"name": "wait", "resources": _WAITS_FOR_HEAD})
        for index in range(_replicas(group) * hosts):
            own = marked(template, {_REPLICA: f"{name}-{index // hosts}"}) if hosts > 1 else template
            yield Member(
                f"{cluster.name}-{name}-worker-{index}", owner, own, "worker", (After("head", "created"),)
            )


def _replicas(group: Manifest) -> int:
    if group.get("suspend"):
        return 0
    wanted, least = count(group, "replicas", 0), count(group, "minReplicas", 0)
    return least if wanted < least else min(wanted, count(group, "maxReplicas", wanted))
