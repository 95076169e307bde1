"""Kopf's admission handlers: one global default, and a default class per namespace."""

import logging
from typing import Any

import kopf
import msgspec

from priority_operator.cluster.api import ApiError
from priority_operator.controller.admission.default_claim import DefaultClaim, DefaultTaken
from priority_operator.controller.admission.server import CLASS_HOOK, POD_HOOK
from priority_operator.controller.context import Context
from priority_operator.model.pod_wire import PodMeta
from priority_operator.model.view import NAMESPACES
from priority_operator.planner.reasons import counted
from priority_operator.policy.priority import namespace_default, outranked_by_default

log = logging.getLogger(__name__)


def register_webhooks(registry: kopf.OperatorRegistry, context: Context, claim: DefaultClaim) -> None:
    cluster = context.cluster

    @kopf.on.validate("scheduling.k8s.io/v1", "priorityclasses", id=CLASS_HOOK, registry=registry)
    async def one_global_default(body: kopf.Body, dryrun: bool, warnings: list[str], **cause: Any) -> None:
        old = cause["old"]
        if not body.get("globalDefault") or (old and old.get("globalDefault")):
            return
        meta = body["metadata"]
        try:
            await claim.take(
                meta["name"], meta["uid"], old["metadata"]["resourceVersion"] if old else "", dryrun
            )
        except DefaultTaken as taken:
            raise kopf.AdmissionError(str(taken), code=403) from None
        except ApiError as error:
            raise kopf.AdmissionError(f"cannot check for another global default: {error}", code=503) from None
        if count := outranked_by_default(cluster, body.get("value", 0)):
            warnings.append(
                f"{counted(count, 'running pod')} with no class rank below this default, "
                "and their replacements will not: stock preemption may then displace them one after another"
            )

    @kopf.on.mutate("v1", "pods", id=POD_HOOK, registry=registry)
    async def default_class(body: kopf.Body, patch: kopf.Patch, **_: Any) -> None:
        try:
            if name := await _default_for(context, body):
                # The API server fills in the other two again, from the new class.
                patch.spec.update(priorityClassName=name, priority=None, preemptionPolicy=None)
        except ApiError as error:
            log.warning("Cannot default a pod's class", extra={"cause": str(error)})
        except Exception:  # Kopf would turn any error into a denial
            log.exception("Cannot default a pod's class")


async def _default_for(context: Context, pod: kopf.Body) -> str:
    cluster = context.cluster
    meta = msgspec.json.decode(msgspec.json.encode(pod["metadata"]), type=PodMeta)
    # By now the API server has written the global default into a pod that named no class.
    if named := pod["spec"].get("priorityClassName"):
        known = cluster.classes.get(named)
        if not meta.class_was_defaulted or (known and not known.global_default):
            return ""
    if meta.annotations.mirror is not None:
        return ""
    unseen = {}
    if meta.namespace not in cluster.namespaces:  # it was created a moment ago
        reply = await context.api.send_once("GET", NAMESPACES.path(name=meta.namespace), timeout=1)
        unseen = {meta.namespace: cluster.namespaces.read(reply)}
    with cluster.namespaces.pretending(unseen):
        default = namespace_default(cluster, meta.namespace)
    return default.name if default else ""
