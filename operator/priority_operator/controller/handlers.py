"""Runs Kopf: its event handlers bring Pending pods, classes and policies to the operator's attention, and
its admission handler guards the global default.

Kopf keeps no cache for us and writes nothing to users' objects. It gives up on some API errors, so it is
started again whenever it does.
"""

import asyncio
import itertools
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import kopf

from priority_operator.client.api import REQUEST_TIMEOUT, ApiError
from priority_operator.client.reflector import WATCH_SECONDS
from priority_operator.controller.admission.default_claim import DefaultClaim
from priority_operator.controller.admission.global_default import register_class_webhook
from priority_operator.controller.admission.server import WebhookServer
from priority_operator.controller.context import Context
from priority_operator.controller.slim_pods import SlimPods
from priority_operator.model.wire import object_key
from priority_operator.policy.fields import API_VERSION, GROUP

log = logging.getLogger(__name__)

# Seconds.
_WATCH_SECONDS = 3 * WATCH_SECONDS  # a stalled watch of Kopf's only delays a plan, so it may last longer
_RETRY_PAUSE = 5  # between Kopf's tries of a request that fails
_RESTART_PAUSE = 2  # before Kopf logs in or starts again, so that a lasting failure does not spin
_STOP_TIMEOUT = 5  # for Kopf's tasks, once cancelled
_START_POLL = 0.02


class _NoHistory(kopf.DiffBaseStorage):
    """The default reads an annotation, and skips any object in which that is not valid JSON."""

    def fetch(self, *, body: kopf.Body) -> None:
        return None

    def store(self, *, body: kopf.Body, patch: kopf.Patch, essence: kopf.BodyEssence) -> None:
        return None

    def build(self, *, body: kopf.Body, extra_fields: Any = None) -> kopf.BodyEssence:
        return {}


def _registry(context: Context) -> kopf.OperatorRegistry:
    registry, claim = kopf.OperatorRegistry(), DefaultClaim(context.api, context.cluster.home)
    register_class_webhook(registry, context, claim)
    logins, notices, cluster = itertools.count(), context.notices, context.cluster

    @kopf.on.login(registry=registry)
    async def login(**_: Any) -> kopf.AiohttpSession:
        """Our session renews its own credentials; Kopf's built-in logins would drop exec plugins."""
        if next(logins):
            await asyncio.sleep(_RESTART_PAUSE)  # it was refused even after a renewal
        api = context.api
        return kopf.AiohttpSession(server=api.credentials.server, aiohttp_session=api.new_session(SlimPods()))

    @kopf.on.event("scheduling.k8s.io/v1", "priorityclasses", registry=registry)
    async def class_changed(body: kopf.Body, **_: Any) -> None:
        notices.rule_changed(cluster.classes)
        if body.get("globalDefault"):
            with suppress(ApiError):  # the claim then lapses by itself
                await claim.settle(body["metadata"]["uid"], body["metadata"]["resourceVersion"])

    @kopf.on.event(API_VERSION, "prioritypolicies", registry=registry)
    async def priority_policy_changed(**_: Any) -> None:
        notices.rule_changed(cluster.priority_policies)

    @kopf.on.event(API_VERSION, "evictionpolicies", registry=registry)
    async def eviction_policy_changed(**_: Any) -> None:
        notices.rule_changed(cluster.eviction_policies)

    @kopf.on.event("v1", "pods", registry=registry)
    async def pending_pod_changed(event: kopf.RawEvent, **_: Any) -> None:
        metadata = event["object"]["metadata"]
        if event["type"] == "DELETED":  # or it no longer matches the field selector
            notices.pod_is_not_pending(metadata["uid"])
        else:
            notices.pod_is_pending(metadata["uid"], object_key(metadata["namespace"], metadata["name"]))

    return registry


def _settings(webhooks: WebhookServer) -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.admission.server = webhooks
    settings.posting.enabled = False
    settings.scanning.disabled = True
    settings.process.ultimate_exiting_timeout = None
    settings.persistence.finalizer = f"{GROUP}/unused"  # or Kopf would strip other Kopf operators' finalizers
    settings.persistence.diffbase_storage = _NoHistory()
    settings.networking.error_backoffs = itertools.repeat(_RETRY_PAUSE)
    # `SlimPods` sets the size of each page of these.
    settings.watching.field_selectors["v1", "pods"] = (
        "spec.nodeName=,status.nominatedNodeName=,status.phase=Pending"
    )
    settings.watching.server_timeout = _WATCH_SECONDS
    settings.watching.client_timeout = _WATCH_SECONDS + REQUEST_TIMEOUT
    return settings


async def run_kopf(context: Context, webhooks: WebhookServer, reclaim_signals: Callable[[], None]) -> None:
    # Kopf looks for our kinds only as it starts, and their CRDs may be a moment behind the Deployment.
    policies = (context.cache.reflectors[kind] for kind in ("PriorityPolicy", "EvictionPolicy"))
    for reflector in policies:
        while not reflector.version:
            await asyncio.sleep(_START_POLL)
    while True:
        # `kopf.operator` would cancel our own tasks when it ends, so its tasks are managed here.
        tasks = await kopf.spawn_tasks(
            registry=_registry(context),
            settings=_settings(webhooks),
            standalone=True,
            clusterwide=True,
            # Kopf's own would look up our user's name, and the image's user has none.
            identity=cast(Any, context.leadership.identity),
        )
        reclaim_signals()
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            # When one of its watchers fails, Kopf leaves the others running. Each ends its own workers.
            watchers = [task for task in asyncio.all_tasks() if task.get_name().startswith("watcher for ")]
            for task in (*tasks, *watchers):
                task.cancel()
            await asyncio.wait([*tasks, *watchers], timeout=_STOP_TIMEOUT)
        causes = [
            repr(task.exception())
            for task in tasks
            if task.done() and not task.cancelled() and task.exception()
        ]
        log.warning("Restarting Kopf", extra={"cause": "; ".join(causes)})
        await asyncio.sleep(_RESTART_PAUSE)
