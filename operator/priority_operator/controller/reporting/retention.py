"""Deletes old Preemption records."""

import asyncio
import time
from contextlib import suppress
from itertools import batched

from priority_operator.client.api import ApiError
from priority_operator.controller.context import Context
from priority_operator.controller.reporting.record_keeper import RecordKeeper
from priority_operator.policy.budgets import limits_of
from priority_operator.policy.retention import expired

_EVERY = 60.0  # seconds; each round sorts all records
_DELETIONS_PER_SECOND = 50  # above any lasting rate of preemption, and little load for the API server
# Plans write their records side by side. Deleted one at a time, they would pile up on a slow server.
_DELETIONS_AT_ONCE = 25


async def prune_records(context: Context, records: RecordKeeper) -> None:
    cluster = context.cluster
    while True:
        await context.cache.fresh.wait()
        # An unreadable policy may hold a budget that needs any of them.
        if not any(policy.problem for policy in cluster.eviction_policies.values()):
            windows = (each.window for each in limits_of(cluster))
            await delete_records(records, expired(cluster.ledger, time.time(), windows))
        await asyncio.sleep(_EVERY)


async def delete_records(records: RecordKeeper, names: list[str]) -> None:
    async def delete(name: str) -> None:
        with suppress(ApiError):  # the next round tries again
            await records.delete(name)

    for batch in batched(names, _DELETIONS_AT_ONCE, strict=False):
        await asyncio.gather(asyncio.sleep(len(batch) / _DELETIONS_PER_SECOND), *map(delete, batch))
