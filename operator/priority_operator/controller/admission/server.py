"""The HTTPS server for all webhooks. It hands class reviews to Kopf.

Kopf's own server cannot change its certificate, and stops whenever Kopf has to be restarted. This one runs
on a loop of its own, so that no pod's creation waits for the planner. Reviews that need the view go to the
main loop.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator

import kopf
import msgspec
from aiohttp import web

from priority_operator.controller.admission.default_class import PodDefaulter
from priority_operator.controller.admission.device_holds import review_claim
from priority_operator.controller.context import Context
from priority_operator.controller.threads import run_on
from priority_operator.policy.admission import CLASS_WEBHOOK

CLASS_HOOK = "global-default"
_LARGEST_REVIEW = 16 * 2**20  # an object and its old version, each at most 3 MiB, with room to spare
_QUIET_SECONDS = 1  # without a call, after which the API server is taken to have dropped this replica
_PATH_WAITS = (0, 0.1, 1)  # seconds; the API server may hear of a new path before we do
_PODS, _CLAIMS = "/default-class", "/device-holds"


class WebhookServer:
    def __init__(self, context: Context, loop: asyncio.AbstractEventLoop) -> None:
        self._context, self._main_loop = context, asyncio.get_running_loop()
        self._defaulter = PodDefaulter(context, loop)
        self.attached = asyncio.Event()
        self._review: kopf.WebhookFn | None = None
        self._called_at, self._draining = float("-inf"), False
        self.app = web.Application(client_max_size=_LARGEST_REVIEW)
        self.app.router.add_post("/{path:.*}", self._handle)

    async def __call__(self, fn: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        self._review = fn
        self.attached.set()
        yield {}
        await asyncio.Future()

    async def drain(self) -> None:
        """Hangs up after each answer, and returns once the calls have stopped.

        The API server keeps using its open connections to a pod that has left the Service, and does not
        send a call again that crossed the closing of one: that pod would miss its default class.
        """
        self._draining = True
        while (left := self._called_at + _QUIET_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(left)

    async def _handle(self, request: web.Request) -> web.Response:
        """A failure here is an HTTP error, which the API server treats by the webhook's failurePolicy."""
        self._called_at, path = time.monotonic(), request.path
        if path not in (_PODS, _CLAIMS) and not await run_on(self._main_loop, self._is_the_secret(path)):
            raise web.HTTPNotFound
        try:
            answer = await self._answer(path, await request.read())
        except ConnectionResetError:  # the caller gave up, which is worth no traceback
            raise web.HTTPRequestTimeout from None
        except ValueError, LookupError, TypeError:
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview") from None
        response = web.Response(body=msgspec.json.encode(answer), content_type="application/json")
        if self._draining:
            response.force_close()
        return response

    async def _answer(self, path: str, body: bytes) -> object:
        if path == _PODS:
            return await self._defaulter.review(body)
        if path == _CLAIMS:
            return await run_on(self._main_loop, review_claim(self._context, body))
        return await run_on(self._main_loop, self._review_class(body))

    async def _review_class(self, body: bytes) -> object:
        assert self._review
        return await self._review(msgspec.json.decode(body), webhook=kopf.HandlerId(CLASS_HOOK))

    async def _is_the_secret(self, path: str) -> bool:
        """A class review takes the claim on the global default, so it must come from the API server.

        Managed clusters give that no client certificate. It alone is told the path, in the configuration.
        """
        for wait in _PATH_WAITS:
            await asyncio.sleep(wait)
            webhook = self._context.admission.webhook(CLASS_WEBHOOK)
            if webhook and secrets.compare_digest(ascii(path), ascii(webhook.client_config.service.path)):
                return True
        return False
