"""The HTTP port: /healthz, /readyz and /metrics."""

import asyncio
import time
from collections.abc import Callable

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from priority_operator.controller.context import Context
from priority_operator.planner.eligibility import is_managed
from priority_operator.policy.budgets import Budgets
from priority_operator.policy.classes import class_errors


def probes_app(context: Context, serving: Callable[[], bool]) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        problems = [
            f"the view of {kind} is stale"
            for kind, reflector in context.cache.reflectors.items()
            if not reflector.live
        ]
        if not serving():
            problems.append("the webhooks are not served yet")
        if not context.leadership.has_read_lease:
            problems.append("the Lease has not been read or created yet")
        return web.Response(text="\n".join(problems or ["ok"]) + "\n", status=503 if problems else 200)

    async def metrics(_: web.Request) -> web.Response:
        _measure(context)
        return web.Response(
            body=generate_latest(context.metrics.registry), headers={"Content-Type": CONTENT_TYPE_LATEST}
        )

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", metrics)])
    return app


def _measure(context: Context) -> None:
    cluster, metrics = context.cluster, context.metrics
    metrics.leader.set(context.leadership.held)
    if context.cache.listed.is_set():
        metrics.missing_parts.set(len(set(context.admission.missing_parts().values())))
    metrics.view_fresh.set(context.cache.fresh.is_set())
    metrics.view_age.set(context.cache.age)
    metrics.tasks.set(len(asyncio.all_tasks()))
    metrics.flagged.set(sum(bool(class_errors(each.name, each.value)) for each in cluster.classes.values()))
    problems = [each.problem for each in cluster.priority_policies.values()]
    problems += [each.problem for each in cluster.eviction_policies.values()]
    metrics.unreadable.set(sum(map(bool, problems)))
    managed = (pods for template, pods in cluster.pending.items() if is_managed(cluster, template))
    metrics.managed_pending.set(
        sum(pod.waiting.since > 0 for pods in managed for pod in pods.values() if pod.waiting)
    )
    budgets = Budgets(cluster, time.time())
    metrics.budget_used.clear()
    for limit in budgets.limits:
        used = 1 - budgets.left(limit, -(2**31)) / limit.max_evictions if limit.max_evictions else 1
        metrics.budget_used.labels(limit.policy, limit.scope).set(used)
