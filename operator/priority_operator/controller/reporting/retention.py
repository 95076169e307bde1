"""Deletes old Preemption records."""

import asyncio
import time
from contextlib import suppress

from priority_operator.client.api import ApiError
from priority_operator.client.records import delete_record
from priority_operator.controller.context import Context
from priority_operator.policy.budgets import limits_of

_EVERY = 60.0
_PER_SECOND = 50


async def prune_records(context: Context) -> None:
    cluster = context.cluster
    while True:
        await context.cache.fresh.wait()
        # An unreadable policy may hold a budget that needs any of them.
        if not any(policy.problem for policy in cluster.eviction_policies.values()):
            for name in cluster.ledger.expired(time.time(), (limit.window for limit in limits_of(cluster))):
                with suppress(ApiError):  # the next round tries again
                    if name in cluster.preemptions:
                        await delete_record(context.api, name)
                    cluster.ledger.forget(name)
                await asyncio.sleep(1 / _PER_SECOND)
        await asyncio.sleep(_EVERY)
