"""Loopback proxies: one in place of a Service, and one that injects faults into API requests."""

import asyncio
import itertools
import secrets
import ssl
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

from priority_operator.sandbox.processes import free_port


def spare_address():
    """Sandboxes use 127.1 to 127.250."""
    return f"127.251.{secrets.randbelow(250)}.{1 + secrets.randbelow(250)}"


class _Background:
    def __enter__(self):
        started = threading.Event()

        async def main():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            await self._serve(started)

        self._thread = threading.Thread(target=asyncio.run, args=(main(),), daemon=True)
        self._thread.start()
        assert started.wait(30)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()


class RoundRobin(_Background):
    def __init__(self, front, backends):
        self._front, self._backends, self.connections = front, itertools.cycle(backends), 0

    async def _serve(self, started):
        server = await asyncio.start_server(self._connect, *self._front)
        started.set()
        await self._stop.wait()
        server.close()
        server.abort_clients()
        await server.wait_closed()

    async def _connect(self, reader, writer):
        async def pump(source, sink):
            with suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data)
            sink.close()

        self.connections += 1
        with suppress(asyncio.CancelledError):
            back_reader, back_writer = await asyncio.open_connection(*next(self._backends))
            await asyncio.gather(pump(reader, back_writer), pump(back_reader, writer))


@dataclass
class Fault:
    """Applies to the first `times` requests whose "METHOD /path?query" contains all of `matching`."""

    matching: tuple
    status: int = 0  # answer with this in place of the server
    body: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)
    before: object = None  # called before the request is passed on
    after: object = None  # called once the server has answered
    lose_request: bool = False
    lose_reply: bool = False
    hang: bool = False  # neither passed on nor answered, as behind a webhook that hangs
    times: float = 1
    hits: int = 0

    def matches(self, line):
        return all(part in line for part in self.matching)


class FaultyApi(_Background):
    def __init__(self, sandbox):
        self._sandbox, self._port = sandbox, free_port()
        self.url = f"https://127.0.0.1:{self._port}"
        self.faults, self.requests = [], []
        self.stalled = ()  # watches on these plurals stay open, and deliver nothing
        self.down = False
        self.round_trip = 0  # seconds added, half on each way; watch events take the way back
        self._watches = set()

    def inject(self, *matching, **options):
        self.faults.append(fault := Fault(matching, **options))
        return fault

    def cut_watches(self):
        self._loop.call_soon_threadsafe(lambda: [transport.abort() for transport in list(self._watches)])

    async def _serve(self, started):
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(self._sandbox.ca_file, self._sandbox.folder / "apiserver.key")
        upstream = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=self._sandbox.ca_file), limit=0)
        async with aiohttp.ClientSession(
            connector=upstream, timeout=aiohttp.ClientTimeout()
        ) as self._session:
            runner = web.ServerRunner(
                web.Server(self._handle, handler_cancellation=True), shutdown_timeout=0.1
            )
            await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", self._port, ssl_context=tls).start()
            started.set()
            await self._stop.wait()
            await runner.cleanup()

    async def _handle(self, request):
        line = f"{request.method} {request.path_qs}"
        self.requests.append(line)
        applies = (each for each in self.faults if each.hits < each.times and each.matches(line))
        fault = next(applies, Fault(()))
        fault.hits += 1
        body = await request.read()
        if fault.status:
            failure = {"kind": "Status", "code": fault.status, "message": "injected fault"}
            return web.json_response(fault.body or failure, status=fault.status, headers=fault.headers)
        if fault.hang:
            await asyncio.Future()
        await self._one_way()
        transport = request.transport
        with suppress(aiohttp.ClientError, OSError):
            if fault.before:
                await asyncio.to_thread(fault.before)
            if not self.down and not fault.lose_request:
                return await self._forward(request, body, fault)
        transport.abort()
        return web.Response()

    async def _one_way(self):
        if self.round_trip:
            await asyncio.sleep(self.round_trip / 2)

    async def _forward(self, request, body, fault):
        kept = ("Authorization", "Content-Type", "User-Agent", "Accept")
        headers = {name: request.headers[name] for name in kept if name in request.headers}
        url, transport = self._sandbox.server + request.path_qs, request.transport
        async with self._session.request(request.method, url, data=body or None, headers=headers) as reply:
            if fault.after:
                await asyncio.to_thread(fault.after)
            if fault.lose_reply:
                raise ConnectionResetError
            passed = {
                name: reply.headers[name] for name in ("Content-Type", "Retry-After") if name in reply.headers
            }
            await self._one_way()
            if "watch" not in request.query:
                return web.Response(status=reply.status, body=await reply.read(), headers=passed)
            response = web.StreamResponse(status=reply.status, headers=passed)
            await response.prepare(request)
            self._watches.add(transport)
            try:
                async for chunk in reply.content.iter_any():
                    if request.path.endswith(self.stalled):
                        await asyncio.Future()
                    await self._one_way()  # whatever arrives meanwhile comes as the next chunk
                    await response.write(chunk)
            finally:
                self._watches.discard(transport)
            return response
