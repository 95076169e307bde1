"""Requests to the API server. Replies stay bytes, so that callers decode only the fields they need."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Any, Self

import aiohttp
import msgspec
from aiohttp_socks import ProxyConnectionError, ProxyConnector, ProxyError, ProxyTimeoutError

from priority_operator.client.credentials import Credentials, CredentialsError
from priority_operator.client.replies import LARGEST_REPLY, Bodies, Page, PageSize, TooLarge, whole_lines
from priority_operator.model.pods import FIELD_MANAGER
from priority_operator.model.wire import Wire

MERGE_PATCH = "application/merge-patch+json"
JSON_PATCH = "application/json-patch+json"
REQUEST_TIMEOUT = 10  # seconds; a server whose round trips take longer counts as down
_PAGE_TIMEOUT = 60  # seconds; the server's own limit for a request
_LONGEST_RETRY_AFTER = 60  # seconds that we wait at most, whatever the server or a proxy asks
_THROTTLED_RETRIES = 5
_KEEP_ALIVE = 60  # seconds; an idle connection saves the next plan a TLS handshake
_MOST_CONNECTIONS = 1000  # above what the driver's limits and the watches add up to, so nothing waits here
_SOCKS_ERRORS = (ProxyError, ProxyConnectionError, ProxyTimeoutError)


class ApiError(Exception):
    """A status of 0 means that no answer came, so the request may or may not have taken effect."""

    def __init__(
        self, status: int, message: str, causes: tuple[str, ...] = (), retry_after: float = 0
    ) -> None:
        super().__init__(message)
        self.status, self.causes, self.retry_after = status, causes, retry_after

    @property
    def lacks_permission(self) -> bool:
        return self.status == 401 or (self.status == 403 and " cannot " in str(self) and "User " in str(self))

    @property
    def reply_too_large(self) -> bool:
        return isinstance(self.__cause__, TooLarge)


class _Cause(Wire, frozen=True):
    reason: str = ""


class _Details(Wire, frozen=True):
    causes: tuple[_Cause, ...] = ()


class Failure(Wire, frozen=True):
    code: int = 0
    message: str = ""
    details: _Details = _Details()


class Api:
    def __init__(self, credentials: Credentials) -> None:
        self.credentials = credentials
        self.session = self.new_session()
        self._bodies = Bodies()

    def new_session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        proxy = self.credentials.proxy
        options: dict[str, Any] = {
            "ssl": self.credentials.ssl,
            "limit": _MOST_CONNECTIONS,
            "keepalive_timeout": _KEEP_ALIVE,
        }
        connector: aiohttp.TCPConnector
        if proxy and proxy.startswith("socks5"):
            url, proxy = proxy.replace("socks5h:", "socks5:"), None
            connector = ProxyConnector.from_url(url, rdns=True, **options)
        else:
            connector = aiohttp.TCPConnector(**options)
        return aiohttp.ClientSession(
            connector=connector,
            middlewares=(*middlewares, self.credentials.authorize),
            # The API server takes the field manager from this name. Compression would cost both sides CPU.
            headers={
                "User-Agent": FIELD_MANAGER,
                "Accept": "application/json",
                "Accept-Encoding": "identity",
            },
            proxy=proxy,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.session.close()

    async def send_once(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        params: dict[str, str] | None = None,
        content_type: str = "application/json",
        timeout: float = REQUEST_TIMEOUT,
        most_bytes: int = LARGEST_REPLY,
    ) -> bytes:
        with self._failures_as_api_errors():
            async with self.session.request(
                method,
                self.credentials.server + path,
                params=params,
                data=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": content_type},
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                await _raise_for_status(response)
                return await self._bodies.read(response.content, most_bytes)

    async def send(self, method: str, path: str, body: Any = None, **options: Any) -> bytes:
        """When API Priority and Fairness throttles the request, waits as long as it asks and tries again."""
        for _ in range(_THROTTLED_RETRIES):
            try:
                return await self.send_once(method, path, body, **options)
            except ApiError as error:
                if error.status != 429:
                    raise
                await asyncio.sleep(error.retry_after or 1)
        return await self.send_once(method, path, body, **options)

    async def get(self, path: str) -> Any:
        return msgspec.json.decode(await self.send("GET", path))

    async def patch(self, path: str, patch: Any) -> bytes:
        content_type = JSON_PATCH if isinstance(patch, list) else MERGE_PATCH
        return await self.send("PATCH", path, patch, content_type=content_type)

    async def pages(self, path: str, fields: str = "") -> AsyncIterator[Page]:
        """A consistent list. The next page is on its way while the caller reads this one."""
        size = PageSize()

        async def fetch(token: str) -> Page:
            params = {"limit": str(size.objects), "fieldSelector": fields, "continue": token}
            try:
                reply = await self.send(
                    "GET", path, params=params, timeout=_PAGE_TIMEOUT, most_bytes=size.most_bytes
                )
            except ApiError as error:
                if not (error.reply_too_large and size.shrink()):
                    raise
            else:
                page = msgspec.json.decode(reply, type=Page)
                size.learn(len(page.items or ()), len(reply))
                return page
            return await fetch(token)

        page = await fetch("")
        while page.metadata.next:
            upcoming = asyncio.create_task(fetch(page.metadata.next))
            try:
                yield page
                page = await upcoming
            finally:
                upcoming.cancel()
        yield page

    async def items(self, path: str, fields: str = "") -> list[msgspec.Raw]:
        return [item async for page in self.pages(path, fields) for item in page.items or ()]

    async def lines(self, path: str, params: dict[str, str], silence: float) -> AsyncGenerator[bytes]:
        """Whole lines of a stream, as many as have arrived. An empty first chunk says that it is open."""
        timeout = aiohttp.ClientTimeout(connect=REQUEST_TIMEOUT, sock_read=silence)
        with self._failures_as_api_errors():
            async with self.session.get(
                self.credentials.server + path, params=params, timeout=timeout
            ) as response:
                await _raise_for_status(response)
                yield b""
                async for lines in whole_lines(response.content):
                    yield lines

    @contextmanager
    def _failures_as_api_errors(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, CredentialsError, *_SOCKS_ERRORS) as error:
            raise ApiError(
                0, f"cannot reach {self.credentials.server}: {str(error) or 'timed out'}"
            ) from error


async def _raise_for_status(response: aiohttp.ClientResponse) -> None:
    if response.ok:
        return
    try:
        failure = msgspec.json.decode(await response.read(), type=Failure)
    except msgspec.DecodeError:  # a load balancer's page, or the plain text of a throttled request
        failure = Failure()
    wait = response.headers.get("Retry-After", "")
    raise ApiError(
        response.status,
        failure.message or f"{response.status} {response.reason}",
        tuple(cause.reason for cause in failure.details.causes),
        min(_LONGEST_RETRY_AFTER, int(wait)) if wait.isdecimal() else 0,
    )
