"""Keeps the API server's admission rules, and each policy's status, in line with the policies."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from priority_operator.client.api import ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.client.events import Subject
from priority_operator.controller.admission.kinds import (
    ADMISSION_POLICIES,
    ENFORCE,
    MUTATING,
    WARN,
    WARN_WORKLOADS,
)
from priority_operator.controller.context import Context
from priority_operator.controller.waking import observing, within, woken
from priority_operator.model.store import Kind, Store
from priority_operator.policy import cel
from priority_operator.policy.cluster import NAME
from priority_operator.policy.fields import Condition
from priority_operator.policy.health import Health, eviction_health, priority_health
from priority_operator.policy.priority import enforced

_RECHECK_EVERY = 10.0  # for pod counts, and for edits to the admission objects
_API_SERVER_RELOADS_WITHIN = 1.1
_PAUSE = 0.2


class PolicyKeeper:
    def __init__(self, context: Context) -> None:
        self._context, self._api, self._cluster = context, context.api, context.cluster
        self._changed = asyncio.Event()
        self._in_force_at = 0.0

    async def run(self) -> None:
        cluster, error_log = self._cluster, ErrorLog("Cannot bring the policies into force")
        stores = (cluster.priority_policies, cluster.eviction_policies, cluster.classes, cluster.namespaces)
        with observing(lambda old, new: self._changed.set(), *stores):
            while True:
                await self._context.cache.fresh.wait()
                try:
                    await self._reconcile()
                    error_log.clear()
                except ApiError as error:
                    if error.status == 409:
                        self._changed.set()
                    else:
                        error_log.report(error)
                await asyncio.sleep(_PAUSE)
                await woken(self._changed, 2 if error_log else _RECHECK_EVERY)

    async def _reconcile(self) -> None:
        cluster = self._cluster
        # Ready must speak for the generations that were compiled, not for any that arrive meanwhile.
        policies, health = (
            dict(cluster.priority_policies),
            priority_health(cluster) if cluster.priority_policies else {},
        )
        restricting = [policy for _, policy in sorted(policies.items()) if cel.restricts(policy)]
        rules = {
            ENFORCE: [cel.pod_rule(cluster, each) for each in enforced(restricting)],
            WARN: [cel.pod_rule(cluster, each) for each in restricting if each.spec.mode == "Warn"],
            WARN_WORKLOADS: [cel.workload_rule(cluster, each) for each in restricting],
        }
        unreadable = tuple(f"PriorityPolicy {name} " for name, policy in policies.items() if policy.problem)
        conditions = cel.webhook_conditions(cluster)
        if cluster.eviction_policies:
            await self._report(
                cluster.eviction_policies, dict(cluster.eviction_policies), eviction_health(cluster)
            )
        try:
            await self._set_conditions(conditions)
            changed = [await self._set_rules(name, wanted, unreadable) for name, wanted in rules.items()]
        except ApiError as error:
            if error.status not in (0, 409):
                failed = {
                    name: Health(False, "NotEnforced", str(error), each.counts)
                    for name, each in health.items()
                }
                await self._report(cluster.priority_policies, policies, failed)
            raise
        if any(changed):
            self._in_force_at = time.monotonic() + _API_SERVER_RELOADS_WITHIN
        if (wait := self._in_force_at - time.monotonic()) > 0 and await within(wait, self._changed.wait()):
            return  # a newer change goes first
        if policies:
            await self._report(cluster.priority_policies, policies, health)

    async def _set_rules(self, name: str, wanted: list[dict[str, str]], unreadable: tuple[str, ...]) -> bool:
        path = ADMISSION_POLICIES.path(name=name)
        current = (await self._api.get(path))["spec"].get("validations", [])
        # A policy that can no longer be read keeps the rule it had.
        wanted = wanted + [rule for rule in current if rule.get("message", "").startswith(unreadable)]
        if wanted != current:
            await self._api.patch(path, {"spec": {"validations": wanted or None}})
        return bool(wanted != current)

    async def _set_conditions(self, conditions: list[dict[str, Any]]) -> None:
        path = MUTATING.path(name=NAME)
        current = (await self._api.get(path))["webhooks"][0].get("matchConditions", [])
        wanted = [each for each in current if not each["name"].startswith("has-default-class-")] + conditions
        if wanted != current:
            await self._api.patch(
                path, [{"op": "add", "path": "/webhooks/0/matchConditions", "value": wanted}]
            )

    async def _report(self, store: Store[Any], policies: dict[str, Any], health: dict[str, Health]) -> None:
        for stored in map(msgspec.json.decode, await self._api.items(store.kind.path())):
            name, old = stored["metadata"]["name"], stored.get("status", {})
            if name in policies and policies[name].uid == stored["metadata"]["uid"]:
                status = _status(health[name], policies[name].generation, old)
                if status != old:
                    await self._write_status(store.kind, policies[name], status)

    async def _write_status(self, kind: Kind, policy: Any, status: dict[str, Any]) -> None:
        if policy.problem:
            subject, message = Subject(kind, "", policy.name, policy.uid), status["conditions"][0]["message"]
            self._context.write_queue.event(subject, "UnreadablePolicy", message, warning=True)
        try:
            await self._api.patch(kind.path(name=policy.name) + "/status", {"status": status})
        except ApiError as error:
            # It has just been deleted, or an older server refuses any write to an invalid object.
            if error.status != 404 and not (error.status == 422 and policy.problem):
                raise


def _status(health: Health, generation: int, old: dict[str, Any]) -> dict[str, Any]:
    now = datetime.now(UTC).replace(microsecond=0)
    ready = msgspec.to_builtins(
        Condition(
            "Ready", "True" if health.ready else "False", health.reason, health.message, now, generation
        )
    )
    for before in old.get("conditions", ()):
        if (before["type"], before["status"]) == ("Ready", ready["status"]):
            ready["lastTransitionTime"] = before["lastTransitionTime"]
    return {"observedGeneration": generation, "conditions": [ready], **health.counts}
