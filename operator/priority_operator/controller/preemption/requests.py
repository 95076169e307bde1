"""Performs a run's actions against the API server, and turns its errors into typed failures."""

import asyncio
import logging
import time
from contextlib import nullcontext
from functools import partial
from http import HTTPStatus

from priority_operator.client.api import ApiError
from priority_operator.client.moves import detach, hold_place
from priority_operator.client.pods import delete_past_pdb, dry_run_eviction, evict, nominate, was_evicted
from priority_operator.client.records import create_record
from priority_operator.controller.context import Context
from priority_operator.controller.preemption.shares import Slots
from priority_operator.controller.preemption.verification import checks_for
from priority_operator.execution.actions import (
    Confirm,
    Confirmed,
    Detach,
    Done,
    DryRun,
    Evict,
    Evicted,
    Failed,
    Failure,
    HoldPlace,
    Nominate,
    Nominated,
    Outcome,
    PdbsRead,
    ReadPdbs,
    Request,
    Result,
    Verified,
    Verify,
    WriteRecord,
)
from priority_operator.model.objects import DisruptionBudget

log = logging.getLogger(__name__)

# For the plans of one namespace. Each request in flight takes a connection.
_REQUESTS_AT_ONCE = 48  # more only queue in the API server
_READS_AT_ONCE = 64  # one `Verify` or `ReadPdbs` can make hundreds


class Requests:
    def __init__(self, context: Context) -> None:
        self._context, self._api, self._cluster = context, context.api, context.cluster
        self._requests, self._reads = Slots(_REQUESTS_AT_ONCE), Slots(_READS_AT_ONCE)

    async def perform(self, request: Request, namespace: str) -> Result:
        """Takes the namespace of the plan's pods."""
        # An eviction must not queue, or its proofs would grow old meanwhile. The driver limits those.
        async with nullcontext() if isinstance(request, Evict) else self._requests.take(namespace):
            started = time.time()
            try:
                outcome = await self._send(request, namespace)
            except ApiError as error:
                outcome = Failed(request, _failure(request, error), error.retry_after or None)
                if outcome.failure not in (Failure.Conflict, Failure.PDB) or isinstance(request, WriteRecord):
                    log.warning(
                        "A step of a plan failed", extra={"step": type(request).__name__, "cause": str(error)}
                    )
            return Result(outcome, started, time.time() - started)

    async def _send(self, request: Request, namespace: str) -> Outcome:
        api, records = self._api, self._cluster.preemptions
        self._context.write_queue.defer()
        match request:
            case Nominate(pod, node):
                return Nominated(pod, await nominate(api, pod, node))
            case Verify(_, with_pods):
                slot = partial(self._reads.take, namespace)
                checks = checks_for(self._context.cache, self._cluster, request)
                return Verified(await self._context.cache.passes(checks, slot), with_pods)
            case ReadPdbs(keys):
                pdbs = await asyncio.gather(*(self._read_pdb(key, namespace) for key in keys))
                return PdbsRead(dict(zip(keys, pdbs, strict=True)))
            case WriteRecord(record):
                await create_record(api, record)
                return Done()
            case DryRun(pod):
                await dry_run_eviction(api, pod)
                return Done()
            case Detach(victim):
                await detach(api, victim.pod)
                return Done()
            case HoldPlace(pod, node, against_equals):
                # An older scheduler does not notice that a place holder has gone, so a replacement that was
                # kept out would wait for minutes. The API for devices shows a cluster of 1.34 or later.
                notices = self._context.cache.is_served(self._cluster.device_classes)
                await hold_place(api, self._cluster, pod, node, against_equals and notices)
                return Done()
            case Evict(victim):
                if not self._context.leadership.held:
                    return Failed(request, Failure.Throttled)  # the Lease ran out since the step
                await (delete_past_pdb if victim.is_deleted else evict)(api, victim.pod, victim.max_grace)
                return Evicted(victim)
            case Confirm(victim, name):
                if name not in records:
                    raise ApiError(0, f"the watch has not shown record {name} yet")
                since = records[name].metadata.resource_version
                return Confirmed(victim, await was_evicted(api, victim.pod, since))

    async def _read_pdb(self, key: str, on_behalf_of: str) -> DisruptionBudget:
        pdbs = self._cluster.pdbs
        async with self._reads.take(on_behalf_of):
            return pdbs.read(await self._api.send("GET", pdbs.kind.path(*key.split("/"))))


def _failure(request: Request, error: ApiError) -> Failure:
    """The server has no codes for some of these, so its wording is all that there is."""
    if error.lacks_permission:
        return Failure.Forbidden
    invalid = HTTPStatus.UNPROCESSABLE_CONTENT  # also the answer to a patch whose `test` fails
    if isinstance(request, Evict | DryRun):
        if "DisruptionBudget" in error.causes or "PodDisruptionBudget" in str(error):
            return Failure.PDB
        if "failed calling webhook" in str(error):
            return Failure.WebhookDown
        if "denied the request" in str(error) or error.status in (
            HTTPStatus.BAD_REQUEST,
            HTTPStatus.FORBIDDEN,
            invalid,
        ):
            return Failure.Denied
    if isinstance(request, Detach | HoldPlace):
        if "failed calling webhook" in str(error):
            return Failure.WebhookDown
        if "denied" in str(error) or error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN):
            return Failure.Denied
    if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, invalid):
        return Failure.Conflict
    return Failure.Throttled if 0 < error.status < HTTPStatus.INTERNAL_SERVER_ERROR else Failure.NoAnswer
