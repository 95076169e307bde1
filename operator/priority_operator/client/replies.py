"""Reads the API server's replies within a bound on memory.

One object can take megabytes, and nothing tells the size of a reply before it is read.
"""

import asyncio
from collections.abc import AsyncIterator

import aiohttp
import msgspec

from priority_operator.model.wire import Wire

_MIB = 2**20
LARGEST_REPLY = 64 * _MIB  # or line of a watch; etcd takes 1.5 MiB, which JSON's escapes can make 9
_LARGE_REPLY = _MIB // 4
_LARGE_REPLIES_AT_ONCE = 4

FIRST_PAGE = 500  # objects, as kubectl asks for
_PAGE_BYTES = 5 * _MIB  # the aim; etcd counts all remaining keys for each page, so small pages are slow
LARGEST_PAGE = 12 * _MIB  # lets a first page of nodes or pods of 24 KiB each pass
_PAGE_GROWTH = 4  # at most, from one page to the next
_PAGE_SHRINKAGE = 8  # after one that was too large, which gets from the first page to 7 objects in two tries


class TooLarge(aiohttp.ClientPayloadError):
    def __init__(self, limit: int) -> None:
        super().__init__(f"a reply is larger than {limit // _MIB} MiB")


class _ListMeta(Wire, frozen=True):
    resource_version: str = ""
    next: str = msgspec.field(name="continue", default="")


class Page(Wire, frozen=True):
    metadata: _ListMeta = _ListMeta()
    items: list[msgspec.Raw] | None = None


class PageSize:
    """How many objects to ask for, so that a page takes a few MiB however large they are.

    A page that passes `most_bytes` is dropped unread, and asked for again with fewer objects.
    """

    def __init__(self) -> None:
        self.objects = FIRST_PAGE

    @property
    def most_bytes(self) -> int:
        return LARGEST_PAGE if self.objects > 1 else LARGEST_REPLY

    def shrink(self) -> bool:
        """Returns whether there is a smaller size to try."""
        before, self.objects = self.objects, max(1, self.objects // _PAGE_SHRINKAGE)
        return self.objects < before

    def learn(self, objects: int, size: int) -> None:
        if objects:
            self.objects = max(1, min(_PAGE_GROWTH * self.objects, _PAGE_BYTES * objects // size))


class Bodies:
    """Large replies take turns, so that hundreds of them are never in memory together."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_LARGE_REPLIES_AT_ONCE)

    async def read(self, content: aiohttp.StreamReader, most_bytes: int) -> bytes:
        chunks: list[bytes] = []
        if not await _read_into(chunks, content, _LARGE_REPLY):
            async with self._turns:
                if not await _read_into(chunks, content, most_bytes):
                    raise TooLarge(most_bytes)
        return b"".join(chunks)


async def _read_into(chunks: list[bytes], content: aiohttp.StreamReader, most_bytes: int) -> bool:
    """Returns whether the reply ended within the limit."""
    size = sum(map(len, chunks))
    while size <= most_bytes:
        if not (chunk := await content.readany()):
            return True
        chunks.append(chunk)
        size += len(chunk)
    return False


async def whole_lines(content: aiohttp.StreamReader) -> AsyncIterator[bytes]:
    """As many at a time as have arrived. While the caller is busy, aiohttp stops reading the socket."""
    unfinished = bytearray()
    async for chunk in content.iter_any():
        whole, newline, rest = chunk.rpartition(b"\n")
        if newline:
            lines = b"".join((unfinished, whole))
            unfinished.clear()
            yield lines
        unfinished += rest
        if len(unfinished) > LARGEST_REPLY:
            raise TooLarge(LARGEST_REPLY)
