"""The HTTPS server in front of Kopf's admission handlers.

Kopf's own server cannot change its certificate, and stops whenever Kopf has to be restarted.
"""

import asyncio
import logging
from collections.abc import AsyncIterator

import kopf
import msgspec
from aiohttp import web

log = logging.getLogger(__name__)

POD_HOOK, CLASS_HOOK = "default-class", "global-default"
_LARGEST_REVIEW = 16 * 2**20  # an object and its old version, each at most 3 MiB, with room to spare


class WebhookServer:
    def __init__(self) -> None:
        self.attached = asyncio.Event()
        self._review: kopf.WebhookFn | None = None
        self.app = web.Application(client_max_size=_LARGEST_REVIEW)
        self.app.router.add_post(f"/{{hook:{POD_HOOK}|{CLASS_HOOK}}}", self._handle)

    async def __call__(self, fn: kopf.WebhookFn) -> AsyncIterator[kopf.WebhookClientConfig]:
        self._review = fn
        self.attached.set()
        yield {}
        await asyncio.Future()

    async def _handle(self, request: web.Request) -> web.Response:
        """A failure here is an HTTP error, which the API server treats by the webhook's failurePolicy."""
        assert self._review
        try:
            review = msgspec.json.decode(await request.read())
            review["request"]["resource"]
        except (ValueError, LookupError, TypeError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview") from None
        response = await self._review(review, webhook=kopf.HandlerId(request.match_info["hook"]))
        return web.Response(body=msgspec.json.encode(response), content_type="application/json")
