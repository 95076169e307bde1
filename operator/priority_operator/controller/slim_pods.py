"""Cuts each pod down to its identity before Kopf sees it.

Kopf turns every object into dicts, and keeps it for seconds. A few hundred pods with thousands of labels
would take a gigabyte that way, and the handler needs only their names.
"""

from collections.abc import AsyncIterator
from typing import Any, cast

import aiohttp
import msgspec

from priority_operator.client.replies import Bodies, PageSize, TooLarge, whole_lines
from priority_operator.model.view import PODS
from priority_operator.model.wire import Wire


class _Metadata(Wire, frozen=True, omit_defaults=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    next: str = msgspec.field(name="continue", default="")


class _Slim(Wire, frozen=True, omit_defaults=True):
    """What Kopf needs of a pod, a list of pods, a bookmark or an error."""

    api_version: str = ""
    kind: str = ""
    metadata: _Metadata = _Metadata()
    items: list[_Slim] | None = None
    code: int = 0
    message: str = ""


class _Event(Wire, frozen=True):
    type: str
    object: _Slim


_decode_page = msgspec.json.Decoder(_Slim).decode
_decode_events = msgspec.json.Decoder(_Event).decode_lines
_encoder = msgspec.json.Encoder()


class SlimPods:
    """An aiohttp middleware for Kopf's session."""

    def __init__(self) -> None:
        self._page_size, self._bodies = PageSize(), Bodies()

    async def __call__(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if not request.url.path.endswith(PODS.path()):
            return await send(request)
        if "watch" not in request.url.query:
            return await self._list(request, send)
        response = await send(request)
        if response.ok:
            response.content = cast(Any, _SlimContent(response.content))
        return response

    async def _list(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        size = self._page_size
        while True:
            request.url = request.url.update_query(limit=size.objects)
            response = await send(request)
            if not response.ok:
                return response
            try:
                async with response:
                    body = await self._bodies.read(response.content, size.most_bytes)
            except TooLarge:
                if size.shrink():
                    continue
                raise
            page = _decode_page(body)
            size.learn(len(page.items or ()), len(body))
            response.content = cast(Any, _SlimContent(response.content, _encoder.encode(page)))
            return response


class _SlimContent:
    """Stands in for a response's stream, with the two methods by which Kopf reads a list and a watch."""

    def __init__(self, real: aiohttp.StreamReader, page: bytes = b"") -> None:
        self._real, self._page = real, page

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    async def read(self) -> bytes:
        return self._page

    async def iter_chunked(self, _size: int) -> AsyncIterator[bytes]:
        async for lines in whole_lines(self._real):
            # The handler only learns that a pod waits, or no longer does. Both come as other events, since
            # the watch selects by fields, and each event that Kopf is spared shortens its queue.
            yield _encoder.encode_lines([each for each in _decode_events(lines) if each.type != "MODIFIED"])
