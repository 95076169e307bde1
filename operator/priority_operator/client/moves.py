"""What a move changes in the cluster, and how that is put right. The eviction itself is in `pods.py`."""

import msgspec

from priority_operator.client.api import Api, ApiError
from priority_operator.client.pods import delete_past_pdb, evict, may_delete_pods, path_of
from priority_operator.model.deployments import DETACHED_SUFFIX, HASH_LABEL, REPLICA_SETS
from priority_operator.model.pods import Pod
from priority_operator.model.view import PODS
from priority_operator.model.wire import Named
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.place_holders import holder_manifest, holder_name

_HASH = f"/metadata/labels/{HASH_LABEL}"


async def detach(api: Api, pod: Pod) -> None:
    """Its ReplicaSet then lets go of it, and starts another."""
    await _relabel(api, pod, pod.template.labels[HASH_LABEL] + DETACHED_SUFFIX)


async def reattach(api: Api, pod: Pod) -> bool:
    """Gives a detached pod back to its ReplicaSet, which then deletes the pod that it least needs.

    Returns False if the ReplicaSet is gone, and the pod was evicted as its fellows were deleted.
    """
    if await evict_if_orphaned(api, pod):
        return False
    await _relabel(api, pod, pod.template.labels[HASH_LABEL].removesuffix(DETACHED_SUFFIX))
    return True


async def evict_if_orphaned(api: Api, detached: Pod) -> bool:
    try:
        reply = await api.send("GET", REPLICA_SETS.path(detached.namespace, detached.owner.partition("/")[2]))
        if not msgspec.json.decode(reply, type=Named).metadata.deletion_timestamp:
            return False
    except ApiError as error:
        if error.status != 404:
            raise
    try:
        await evict(api, detached)
    except ApiError as error:
        # A PDB may outlive its Deployment, whose deletion has taken all the other pods past it.
        if not (error.status == 429 and await may_delete_pods(api)):
            raise
        await delete_past_pdb(api, detached)
    return True


async def _relabel(api: Api, pod: Pod, value: str) -> None:
    """Through the status, since the right to patch a whole pod would also allow changing its image."""
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": pod.uid},
        {"op": "test", "path": _HASH, "value": pod.template.labels[HASH_LABEL]},
        {"op": "replace", "path": _HASH, "value": value},
    ]
    await api.patch(path_of(pod) + "/status", patch)


async def hold_place(api: Api, cluster: Cluster, pod: Pod, node: str, against_equals: bool) -> None:
    try:
        await api.send("POST", PODS.path(cluster.home), holder_manifest(cluster, pod, against_equals))
    except ApiError as error:
        if error.status != 409:  # an earlier try made it
            raise
    await api.patch(
        PODS.path(cluster.home, holder_name(pod.uid)) + "/status",
        {"status": {"nominatedNodeName": node}},
    )
