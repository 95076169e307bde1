"""The pod webhook, which gives a classless pod its namespace's default class.

It is on the path of every such pod's creation, so it decodes a few fields itself rather than go through Kopf.
"""

import asyncio
import logging
from functools import partial
from typing import Any

import msgspec

from priority_operator.client.api import ApiError
from priority_operator.controller.admission.reviews import answer, read_request
from priority_operator.controller.context import Context
from priority_operator.controller.threads import run_on
from priority_operator.model.pod_wire import PodMeta
from priority_operator.model.store import Store
from priority_operator.model.view import NAMESPACES
from priority_operator.model.wire import Wire
from priority_operator.policy.cluster import Cluster
from priority_operator.policy.priority import namespace_default

log = logging.getLogger(__name__)


class _Spec(Wire, frozen=True):
    priority_class_name: str = ""


class _Meta(PodMeta, frozen=True):
    # A pod may list 100,000 owners. Decoding them would hold up other pods' reviews.
    owner_references: msgspec.Raw = msgspec.Raw()  # type: ignore[assignment]


class _Pod(Wire, frozen=True):
    metadata: _Meta
    spec: _Spec


class PodDefaulter:
    """It is made on the main loop before the watches start, and reviews on the webhooks' loop."""

    def __init__(self, context: Context, webhook_loop: asyncio.AbstractEventLoop) -> None:
        self._api, self._main_loop = context.api, asyncio.get_running_loop()
        self._cluster = Cluster(context.cluster.home)  # its own copy, so that the threads share no state

        def pass_on(copy: Store[Any], old: Any, new: Any) -> None:
            webhook_loop.call_soon_threadsafe(copy.replace, (new or old).key, new)

        for store in (context.cluster.namespaces, *_rules(context.cluster)):
            store.observers.append(partial(pass_on, self._cluster.stores[store.kind.name]))

    async def review(self, body: bytes) -> dict[str, Any]:
        request = read_request(body)
        try:
            if name := await self._default_for(msgspec.json.decode(request.object, type=_Pod)):
                # The API server fills in the other two again, from the new class.
                values = {"priorityClassName": name, "priority": None, "preemptionPolicy": None}
                patch = [
                    {"op": "add", "path": f"/spec/{field}", "value": value} for field, value in values.items()
                ]
                return answer(request, patchType="JSONPatch", patch=msgspec.json.encode(patch))
        except (ApiError, ValueError) as error:
            log.warning("Cannot default a pod's class", extra={"cause": str(error)})
        return answer(request)

    async def _default_for(self, pod: _Pod) -> str:
        cluster, meta = self._cluster, pod.metadata
        # By now the API server has written the global default into a pod that named no class.
        if named := pod.spec.priority_class_name:
            known = cluster.classes.get(named)
            if not meta.class_was_defaulted or (known and not known.global_default):
                return ""
        if meta.annotations.mirror is not None:
            return ""
        if meta.namespace not in cluster.namespaces:  # it was created a moment ago
            reading = self._api.send_once("GET", NAMESPACES.path(name=meta.namespace), timeout=1)
            reply = await run_on(self._main_loop, reading)
            cluster = Cluster(cluster.home)  # with no more than the question needs
            cluster.namespaces.put(cluster.namespaces.read(reply))
            for store in _rules(self._cluster):
                for each in store.values():
                    cluster.stores[store.kind.name].put(each)
        default = namespace_default(cluster, meta.namespace)
        return default.name if default else ""


def _rules(cluster: Cluster) -> list[Store[Any]]:
    return [cluster.classes, cluster.priority_policies]
