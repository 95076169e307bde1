"""Performs a run's actions against the API server, and turns its errors into typed failures."""

import asyncio
import logging
import time
from contextlib import nullcontext

from priority_operator.client.api import ApiError
from priority_operator.client.pods import delete_past_pdb, evict, nominate, was_evicted
from priority_operator.client.records import create_record
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.verification import pods_are_current, rules_are_current
from priority_operator.execution.actions import (
    Action,
    Confirm,
    Evict,
    Failure,
    Nominate,
    ReadPdbs,
    Result,
    Verify,
    WriteRecord,
)

log = logging.getLogger(__name__)

_AT_ONCE = 48


class Requests:
    def __init__(self, context: Context) -> None:
        self._context, self._api, self._cluster = context, context.api, context.cluster
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def perform(self, action: Action) -> Result:
        # An eviction must not queue: what cleared it would grow old meanwhile.
        async with nullcontext() if isinstance(action, Evict) and not action.dry_run else self._slots:
            started = time.time()
            try:
                return Result(action, started, await self._send(action))
            except ApiError as error:
                failure = _failure(action, error)
                if failure not in (Failure.Conflict, Failure.PDB):
                    log.warning(
                        "A step of a plan failed", extra={"step": type(action).__name__, "cause": str(error)}
                    )
                return Result(action, started, None, failure, error.retry_after)

    async def _send(self, action: Action) -> object:
        api, cluster, cache = self._api, self._cluster, self._context.cache
        self._context.write_queue.defer()
        match action:
            case Nominate(pod, node):
                return await nominate(api, pod, node)
            case Verify(assignments, with_pods):
                current = await rules_are_current(cache, cluster, assignments)
                return current and (not with_pods or await pods_are_current(cache, cluster, assignments))
            case ReadPdbs(keys):
                paths = (cluster.pdbs.kind.path(*key.split("/")) for key in keys)
                replies = await asyncio.gather(*(api.send("GET", path) for path in paths))
                return dict(zip(keys, map(cluster.pdbs.read, replies), strict=True))
            case WriteRecord(record):
                await create_record(api, record)
            case Evict(victim, dry_run):
                if not self._context.leadership.held:
                    await asyncio.Future()  # this term is about to be cancelled
                await (
                    delete_past_pdb(api, victim.pod) if victim.broke_pdb else evict(api, victim.pod, dry_run)
                )
            case Confirm(victim, name):
                if name not in cluster.preemptions:
                    raise ApiError(0, f"the watch has not shown record {name} yet")
                return await was_evicted(api, victim.pod, cluster.preemptions[name].metadata.resource_version)
        return None


def _failure(action: Action, error: ApiError) -> Failure:
    """The server has no codes for some of these, so its wording is all that there is."""
    if error.lacks_permission:
        return Failure.Forbidden
    if isinstance(action, Evict):
        if "DisruptionBudget" in error.causes or "PodDisruptionBudget" in str(error):
            return Failure.PDB
        if "failed calling webhook" in str(error):
            return Failure.WebhookDown
        if "denied the request" in str(error) or error.status in (400, 403, 422):
            return Failure.Denied
    if error.status in (404, 409, 422):
        return Failure.Conflict
    return Failure.Throttled if 0 < error.status < 500 else Failure.NoAnswer
