"""One replica. Each keeps a warm view and serves admission; the one that holds the Lease also acts."""

import asyncio
import gc
import logging
import re
import signal
import ssl
import sys
from contextlib import AsyncExitStack, suppress

from aiohttp import web

from priority_operator.client.api import Api, ApiError
from priority_operator.client.credentials import Credentials
from priority_operator.controller.admission.certificates import ServingCertificate
from priority_operator.controller.admission.server import WebhookServer
from priority_operator.controller.classes import keep_classes
from priority_operator.controller.context import Context
from priority_operator.controller.handlers import run_kopf
from priority_operator.controller.policies import PolicyReporter
from priority_operator.controller.preemption.loop import PreemptionLoop
from priority_operator.controller.preemption.tidier import reattach_all
from priority_operator.controller.probes import probes_app
from priority_operator.controller.reporting.recorder import Recorder
from priority_operator.controller.reporting.tasks import start_reporting
from priority_operator.controller.threads import loop_in_a_thread, run_on
from priority_operator.controller.waking import within

log = logging.getLogger(__name__)

NEWEST_TESTED = (1, 36)

# Seconds.
_DRAIN_SECONDS = 5  # at shutdown, each for undoing moves, queued writes and the webhooks; a pod is given 30
_CLOSE_SECONDS = 2  # then for requests that the two servers are still answering
_SWITCH_THREADS_EVERY = 0.001  # the webhooks' thread needs the interpreter several times for each answer
_CATCH_UP_POLL = 0.2
_CATCH_UP_LIMIT = 60  # a leader that cannot read the records lets another replica try

_COLLECT_EVERY = 60.0  # seconds between full garbage collections
_GC_THRESHOLDS = (5000, 10, 50)  # high enough that a burst of plans sets off no full one


class _Ended(Exception):
    """Raised inside a task group to cancel all of its tasks."""


async def run(
    credentials: Credentials,
    namespace: str,
    listen: str,
    webhook_port: int,
    http_port: int,
    scheduler_names: tuple[str, ...],
) -> None:
    stop = asyncio.Event()

    def claim_signals() -> None:
        for each in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(each, stop.set)

    claim_signals()
    sys.setswitchinterval(_SWITCH_THREADS_EVERY)
    async with Api(credentials) as api, AsyncExitStack() as servers:
        context = Context(api, namespace, scheduler_names)
        webhook_loop = servers.enter_context(loop_in_a_thread())
        certificate = ServingCertificate(api, namespace, webhook_loop)
        webhooks = WebhookServer(context, webhook_loop)
        serving = asyncio.Event()

        async def serve(
            loop: asyncio.AbstractEventLoop,
            app: web.Application,
            port: int,
            tls: ssl.SSLContext | None = None,
        ) -> None:
            runner = web.AppRunner(app, access_log=None, shutdown_timeout=_CLOSE_SECONDS)
            await run_on(loop, runner.setup())
            servers.push_async_callback(lambda: run_on(loop, runner.cleanup()))
            await run_on(loop, web.TCPSite(runner, listen or None, port, ssl_context=tls).start())

        async def serve_webhooks() -> None:
            for precondition in (certificate.ready, webhooks.attached, context.cache.listed):
                await precondition.wait()
            await serve(webhook_loop, webhooks.app, webhook_port, certificate.ssl)
            serving.set()
            log.info("Ready", extra={"nodes": len(context.cluster.nodes), "pods": len(context.cluster.pods)})
            await _note_untested_version(api)

        await serve(asyncio.get_running_loop(), probes_app(context, serving.is_set), http_port)
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(context.notices.run())
                tasks.create_task(context.selectors.run())  # before the cache, so that it sees every claim
                tasks.create_task(context.cache.run())
                tasks.create_task(context.write_queue.run())
                tasks.create_task(certificate.run())
                tasks.create_task(run_kopf(context, webhooks, claim_signals))
                tasks.create_task(serve_webhooks())
                tasks.create_task(_collect_garbage(once=serving))
                leading = tasks.create_task(_lead(context))
                await stop.wait()
                leading.cancel()
                await asyncio.wait([leading])
                await within(_DRAIN_SECONDS, reattach_all(context))
                await context.leadership.release()
                await within(_DRAIN_SECONDS, context.write_queue.drain())
                await within(_DRAIN_SECONDS, run_on(webhook_loop, webhooks.drain()))
                raise _Ended
        except* _Ended:
            log.info("Stopped")


async def _collect_garbage(once: asyncio.Event) -> None:
    """A full collection stalls the webhooks, so they are rare and leave out the objects made at start-up."""
    await once.wait()
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
    while True:
        await asyncio.sleep(_COLLECT_EVERY)
        gc.collect()


async def _lead(context: Context) -> None:
    while True:
        await context.cache.fresh.wait()
        await context.leadership.acquire(
            while_fit=lambda: context.cache.fresh.is_set() and not context.cache.broken
        )
        log.info("Leading", extra={"identity": context.leadership.identity})
        try:
            async with asyncio.TaskGroup() as term:
                term.create_task(_act(context, term))
                await context.leadership.keep(while_fit=lambda: not context.cache.broken)
                raise _Ended
        except* _Ended:
            log.warning("Lost the Lease")
        if context.leadership.held:
            log.warning("Giving up the Lease, for a replica whose view is fresh")
            await context.leadership.release()


async def _act(context: Context, term: asyncio.TaskGroup) -> None:
    if not await within(_CATCH_UP_LIMIT, _catch_up_on_records(context)):
        log.warning("The view of the Preemption records does not catch up with the API server")
        raise _Ended
    recorder = Recorder(context)
    term.create_task(PreemptionLoop(context, recorder, term).run())
    start_reporting(context, recorder, term)
    term.create_task(PolicyReporter(context).run())
    term.create_task(keep_classes(context))


async def _catch_up_on_records(context: Context) -> None:
    """Plans in flight, budgets and tries come from the last leader's records, so none may be missing."""
    while True:
        await context.cache.fresh.wait()
        with suppress(ApiError):
            if await context.cache.has_all(context.cluster.preemptions):
                return
        await asyncio.sleep(_CATCH_UP_POLL)


async def _note_untested_version(api: Api) -> None:
    with suppress(ApiError):
        version = (await api.get("/version"))["gitVersion"]
        if tuple(map(int, re.findall(r"[0-9]+", version)[:2])) > NEWEST_TESTED:
            log.warning(
                "This Kubernetes is newer than any the operator is tested on", extra={"version": version}
            )
