"""A kind of API object, and the objects of that kind that the view holds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol
from urllib.parse import quote

import msgspec


class Keyed(Protocol):
    @property
    def key(self) -> str: ...


Json = bytes | msgspec.Raw


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    plural: str
    optional: bool = False  # older clusters do not serve it
    older: tuple[str, ...] = ()  # API versions to try in turn where `api_version` is not served

    def versions(self) -> list[Kind]:
        """The kind under each of its API versions, the newest first."""
        return [self, *(replace(self, api_version=each, older=()) for each in self.older)]

    def path(self, namespace: str = "", name: str = "") -> str:
        root = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{root}{scope}/{self.plural}" + (f"/{quote(name, safe='')}" if name else "")


class Store[T: Keyed](dict[str, T]):
    """Objects by "namespace/name". Indexers, then observers, get the old and new of each real change."""

    def __init__(self, kind: Kind, read: Callable[[Json], T]) -> None:
        self.kind = kind
        self.read = read
        self.indexers: list[Callable[[T | None, T | None], None]] = []
        self.observers: list[Callable[[T | None, T | None], None]] = []

    def put(self, new: T) -> None:
        self.replace(new.key, new)

    def drop(self, key: str) -> None:
        self.replace(key, None)

    def replace(self, key: str, new: T | None) -> None:
        old = self.get(key)
        if old == new:
            return
        if new is None:
            del self[key]
        else:
            self[key] = new
        for indexer in self.indexers:
            indexer(old, new)
        for observer in self.observers:
            observer(old, new)
