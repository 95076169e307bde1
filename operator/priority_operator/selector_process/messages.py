"""What a parent and its selector process say to each other: a job, and then its report."""

import socket

import msgspec

_HEADER_BYTES = 4  # they hold the length of the message


class NewSpan(msgspec.Struct, array_like=True):
    serial: int
    first: int
    devices: msgspec.Raw


class Job(msgspec.Struct):
    expressions: tuple[str, ...]
    after: int  # only the spans with a higher serial are evaluated
    added: list[NewSpan]  # since the last job, as is `removed`
    removed: list[int]


class Report(msgspec.Struct):
    cpu_seconds: float
    up_to: int = 0  # the serial of the last span that the job got to
    # Sets of devices, as little-endian bits.
    evaluated: bytes = b""
    selected: bytes = b""
    failed: bytes = b""
    error: str = ""
    unusable: bool = False


def packed(bits: int) -> bytes:
    return bits.to_bytes(bits.bit_length() // 8 + 1, "little")


def unpacked(data: bytes) -> int:
    return int.from_bytes(data, "little")


def send(peer: socket.socket, message: Job | Report) -> None:
    body = msgspec.msgpack.encode(message)
    peer.sendall(len(body).to_bytes(_HEADER_BYTES) + body)


def receive[T](peer: socket.socket, type: type[T]) -> T:
    return msgspec.msgpack.decode(_read(peer, int.from_bytes(_read(peer, _HEADER_BYTES))), type=type)


def _read(peer: socket.socket, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (more := peer.recv(size - len(data))):
            raise ConnectionError("the other process has ended")
        data += more
    return data
