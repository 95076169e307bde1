"""Deletes old Preemption records."""

import asyncio
import time
from contextlib import suppress

from priority_operator.client.api import ApiError
from priority_operator.controller.context import Context
from priority_operator.controller.reporting.record_keeper import RecordKeeper
from priority_operator.policy.budgets import limits_of
from priority_operator.policy.retention import expired

_EVERY = 60.0  # seconds; each round sorts all records
_DELETIONS_PER_SECOND = 50  # above any lasting rate of preemption, and little load for the API server


async def prune_records(context: Context, records: RecordKeeper) -> None:
    cluster = context.cluster
    while True:
        await context.cache.fresh.wait()
        # An unreadable policy may hold a budget that needs any of them.
        if not any(policy.problem for policy in cluster.eviction_policies.values()):
            for name in expired(cluster.ledger, time.time(), (each.window for each in limits_of(cluster))):
                with suppress(ApiError):  # the next round tries again
                    await records.delete(name)
                await asyncio.sleep(1 / _DELETIONS_PER_SECOND)
        await asyncio.sleep(_EVERY)
