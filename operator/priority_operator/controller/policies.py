"""Keeps each policy's status true. `Ready` rests on the admission objects as the API server has them."""

import asyncio
import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from priority_operator.client.api import ApiError
from priority_operator.client.error_log import ErrorLog
from priority_operator.client.events import Subject
from priority_operator.client.pods import may_delete_pods
from priority_operator.controller.context import Context
from priority_operator.controller.waking import observing, woken
from priority_operator.model.store import Kind, Store
from priority_operator.policy.enforcement import NOT_WRITTEN, Gap, enforcement_gaps
from priority_operator.policy.fields import Condition
from priority_operator.policy.health import Health, eviction_health, priority_health

_RECHECK_EVERY = 10.0  # seconds, for the counts of pods, whose changes do not wake this loop
_RETRY_AFTER = 2.0  # seconds after a failed write
_PAUSE = 0.2  # seconds between passes, so that a burst of changes makes one write
# How many seconds a state must last to be reported: the API server reloads its rules each second,
# and `configure-admission` is given time to write them.
_SETTLES_IN = {"": 1.1, NOT_WRITTEN: 10.0}


class PolicyReporter:
    def __init__(self, context: Context) -> None:
        self._context, self._api, self._cluster = context, context.api, context.cluster
        self._changed = asyncio.Event()
        self._settles_at: dict[tuple[str, str, int, str], float] = {}

    async def run(self) -> None:
        cluster, error_log = self._cluster, ErrorLog("Cannot write the policies' status")
        stores = (self._context.notices.rules, cluster.namespaces)
        try:
            with observing(lambda old, new: self._changed.set(), *stores, *self._context.admission.stores):
                while True:
                    await self._context.cache.fresh.wait()
                    try:
                        again_at = await self._reconcile()
                        error_log.clear()
                    except ApiError as error:
                        again_at = time.monotonic() + _RETRY_AFTER
                        error_log.report(error)
                    await asyncio.sleep(_PAUSE)
                    await woken(self._changed, again_at - time.monotonic())
        finally:
            self._context.metrics.unenforced.set(0)

    async def _reconcile(self) -> float:
        """Returns when to look again."""
        await self._check_right_to_delete()
        cluster, now = self._cluster, time.monotonic()
        gaps = enforcement_gaps(cluster, self._context.admission)
        settled = self._settled(gaps, now)
        self._context.metrics.unenforced.set(len(settled & gaps.keys()))
        # Ready must speak for the generations that were compared, not for any that arrive meanwhile.
        policies = {name: each for name, each in cluster.priority_policies.items() if name in settled}
        health = priority_health(cluster, gaps) if policies else {}
        if cluster.eviction_policies:
            await self._report(
                cluster.eviction_policies, dict(cluster.eviction_policies), eviction_health(cluster)
            )
        if policies:
            await self._report(cluster.priority_policies, policies, health)
        return min((each for each in self._settles_at.values() if each > now), default=now + _RECHECK_EVERY)

    async def _check_right_to_delete(self) -> None:
        cluster = self._cluster
        policies = cluster.eviction_policies.values()
        needed = len(cluster.pdbs) > 1 or any(each.spec.deletes_pods for each in policies)  # PDBs may overlap
        granted = needed and await may_delete_pods(self._api)
        if granted != cluster.may_delete_pods:
            cluster.may_delete_pods = granted
            self._context.notices.rules.publish(None)

    def _settled(self, gaps: dict[str, Gap], now: float) -> set[str]:
        policies, before, self._settles_at = self._cluster.priority_policies, self._settles_at, {}
        for name in policies.keys() | gaps.keys():
            policy, reason = policies.get(name), gaps[name].reason if name in gaps else ""
            state = (name, policy.uid, policy.generation, reason) if policy else (name, "", 0, reason)
            self._settles_at[state] = before.get(state, now + _SETTLES_IN.get(reason, 0))
        return {name for (name, *_), at in self._settles_at.items() if at <= now}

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
