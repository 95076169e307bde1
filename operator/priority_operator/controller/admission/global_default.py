"""Kopf's admission handler that keeps the global default to one class."""

from typing import Any

import kopf

from priority_operator.client.api import ApiError
from priority_operator.controller.admission.default_claim import DefaultClaim, DefaultTaken
from priority_operator.controller.admission.server import CLASS_HOOK
from priority_operator.controller.context import Context
from priority_operator.planner.reasons import counted
from priority_operator.policy.priority import outranked_by_default


def register_class_webhook(registry: kopf.OperatorRegistry, context: Context, claim: DefaultClaim) -> None:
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
