"""All that the operator does to a pod."""

from contextlib import aclosing
from datetime import UTC, datetime
from math import inf

import msgspec

from priority_operator.client.api import REQUEST_TIMEOUT, Api, ApiError
from priority_operator.client.reflector import version_of, watch_events
from priority_operator.model.pods import BY_EVICTION, BY_OVERRIDE, Pod, read_pod
from priority_operator.model.view import PODS

_NOMINATION = "/status/nominatedNodeName"
_OUR_REASONS = (BY_EVICTION, BY_OVERRIDE)

# Seconds for an eviction. The server gives up first, so that none takes effect after we have stopped waiting.
_WEBHOOK_SECONDS = 10  # an admission webhook's default timeout; waiting it out gets an error that names it
_SERVER_TIMEOUT = {"timeout": f"{_WEBHOOK_SECONDS + 2}s"}
_CLIENT_TIMEOUT = _WEBHOOK_SECONDS + 4

_HISTORY_SECONDS = 2  # a watch replays a pod's past changes at once, so this is ample
_HISTORY_TRIES = 4  # API servers keep histories of different lengths, and a new request may reach another


async def nominate(api: Api, pod: Pod, node: str) -> int:
    """Sets or clears it, and returns the new version. Fails with 422 if the pod is not as we last saw it."""
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": pod.uid},
        {"op": "test", "path": "/spec/nodeName", "value": None},
        {"op": "test", "path": _NOMINATION, "value": pod.nominated or None},
        {"op": "add", "path": _NOMINATION, "value": node} if node else {"op": "remove", "path": _NOMINATION},
    ]
    return int(version_of(await api.patch(path_of(pod) + "/status", patch)))


async def evict(api: Api, pod: Pod, max_grace: float = inf) -> None:
    """Sent once: before another try, the plan must be checked again."""
    await _post_eviction(api, pod, _SERVER_TIMEOUT, max_grace)


async def dry_run_eviction(api: Api, pod: Pod) -> None:
    """Fails as `evict` would, and changes nothing."""
    await _post_eviction(api, pod, _SERVER_TIMEOUT | {"dryRun": "All"})


async def _post_eviction(api: Api, pod: Pod, params: dict[str, str], max_grace: float = inf) -> None:
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name, "namespace": pod.namespace},
        "deleteOptions": _delete_options(pod, max_grace),
    }
    await api.send_once("POST", path_of(pod) + "/eviction", eviction, params=params, timeout=_CLIENT_TIMEOUT)


def _delete_options(pod: Pod, max_grace: float) -> dict[str, object]:
    shorter = {"gracePeriodSeconds": int(max_grace)} if max_grace < pod.template.lifecycle.grace else {}
    return {"preconditions": {"uid": pod.uid}, **shorter}


async def delete_past_pdb(api: Api, pod: Pod, max_grace: float = inf) -> None:
    """Gracefully, and with the condition by which a Job tells a disruption from a failure."""
    condition = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": BY_OVERRIDE,
        "message": "priority-operator: preempted past its PodDisruptionBudget",
        "lastTransitionTime": datetime.now(UTC).replace(microsecond=0),
    }
    patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}}
    await api.send_once(
        "PATCH", path_of(pod) + "/status", patch, content_type="application/strategic-merge-patch+json"
    )
    options = _delete_options(pod, max_grace)
    await api.send_once("DELETE", path_of(pod), options, params=_SERVER_TIMEOUT, timeout=_CLIENT_TIMEOUT)


async def may_delete_pods(api: Api) -> bool:
    review = {"spec": {"resourceAttributes": {"verb": "delete", "resource": "pods"}}}
    reply = await api.send("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    return bool(msgspec.json.decode(reply)["status"]["allowed"])


async def was_evicted(api: Api, pod: Pod, since_version: str) -> bool | None:
    """Tells by its DisruptionTarget condition. None if it is gone, and the server has forgotten how."""
    try:
        current = read_pod(await api.send("GET", path_of(pod)))
        if current.uid == pod.uid:
            return bool(current.deadline) and current.disruption in _OUR_REASONS
    except ApiError as error:
        if error.status != 404:
            raise
    for _ in range(_HISTORY_TRIES):
        try:
            return await _went_by_eviction(api, pod, since_version)
        except ApiError as error:
            if error.status != 410:
                raise
    return None


async def _went_by_eviction(api: Api, pod: Pod, since_version: str) -> bool:
    params = {
        "watch": "true",
        "fieldSelector": f"metadata.name={pod.name}",
        "resourceVersion": since_version,
        "timeoutSeconds": str(_HISTORY_SECONDS),
    }
    async with aclosing(
        api.lines(PODS.path(pod.namespace), params, _HISTORY_SECONDS + REQUEST_TIMEOUT)
    ) as stream:
        async for lines in stream:
            for event in watch_events(lines):
                state, last = read_pod(event.object), event.type == "DELETED"
                evicted = bool(state.deadline or last) and state.disruption in _OUR_REASONS
                if state.uid == pod.uid and (evicted or last):
                    return evicted
    return False


def path_of(pod: Pod) -> str:
    return PODS.path(pod.namespace, pod.name)
