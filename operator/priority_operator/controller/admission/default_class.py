"""The pod webhook, which gives a classless pod its namespace's default class.

It is on the path of every such pod's creation, so it decodes a few fields itself rather than go through Kopf.
"""

import logging
from typing import Any

import msgspec

from priority_operator.client.api import ApiError
from priority_operator.controller.admission.reviews import answer, read_request
from priority_operator.controller.context import Context
from priority_operator.model.pod_wire import PodMeta
from priority_operator.model.view import NAMESPACES
from priority_operator.model.wire import Wire
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.priority import namespace_default

log = logging.getLogger(__name__)


class _Spec(Wire, frozen=True):
    priority_class_name: str = ""


class _Pod(Wire, frozen=True):
    metadata: PodMeta
    spec: _Spec


async def review_pod(context: Context, body: bytes) -> dict[str, Any]:
    request = read_request(body)
    try:
        if name := await _default_for(context, msgspec.json.decode(request.object, type=_Pod)):
            # The API server fills in the other two again, from the new class.
            values = {"priorityClassName": name, "priority": None, "preemptionPolicy": None}
            patch = [
                {"op": "add", "path": f"/spec/{field}", "value": value} for field, value in values.items()
            ]
            return answer(request, patchType="JSONPatch", patch=msgspec.json.encode(patch))
    except (ApiError, ValueError) as error:
        log.warning("Cannot default a pod's class", extra={"cause": str(error)})
    return answer(request)


async def _default_for(context: Context, pod: _Pod) -> str:
    cluster, meta = context.cluster, pod.metadata
    # By now the API server has written the global default into a pod that named no class.
    if named := pod.spec.priority_class_name:
        known = cluster.classes.get(named)
        if not meta.class_was_defaulted or (known and not known.global_default):
            return ""
    if meta.annotations.mirror is not None:
        return ""
    if meta.namespace not in cluster.namespaces:  # it was created a moment ago
        reply = await context.api.send_once("GET", NAMESPACES.path(name=meta.namespace), timeout=1)
        cluster = Cluster(cluster.home)  # with no more than the question needs
        cluster.namespaces.put(cluster.namespaces.read(reply))
        for store in (context.cluster.classes, context.cluster.priority_policies):
            for each in store.values():
                cluster.stores[store.kind.name].put(each)
    default = namespace_default(cluster, meta.namespace)
    return default.name if default else ""
