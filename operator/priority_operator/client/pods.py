"""The only two writes that the operator makes to a pod."""

from priority_operator.client.api import Api
from priority_operator.model.pods import Pod
from priority_operator.model.view import PODS

_NOMINATION = "/status/nominatedNodeName"


async def nominate(api: Api, pod: Pod, node: str) -> None:
    """Sets or clears the nomination. It fails with 422 if the pod is bound or not as we last saw it."""
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": pod.uid},
        {"op": "test", "path": "/spec/nodeName", "value": None},
        {"op": "test", "path": _NOMINATION, "value": pod.nominated or None},
        {"op": "add", "path": _NOMINATION, "value": node} if node else {"op": "remove", "path": _NOMINATION},
    ]
    await api.patch(PODS.path(pod.namespace, pod.name) + "/status", patch)


async def evict(api: Api, pod: Pod, dry_run: bool = False) -> None:
    """Sent once: before another try, the plan must be checked again."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    path = PODS.path(pod.namespace, pod.name) + "/eviction"
    await api.send_once("POST", path, eviction, params={"dryRun": "All"} if dry_run else None)
