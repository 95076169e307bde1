"""Helpers for indexes: dicts whose values are themselves dicts, lists, sets or arrays."""

from collections.abc import Mapping
from typing import Protocol, Self


class _Container(Protocol):
    def copy(self) -> Self: ...


def copies[K, V: _Container](index: Mapping[K, V]) -> dict[K, V]:
    """A copy of the index whose containers can be changed without touching the original's."""
    return {key: container.copy() for key, container in index.items()}
