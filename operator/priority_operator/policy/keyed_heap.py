"""A heap whose items can be moved or removed by key."""

import heapq
from typing import Any


class KeyedHeap[Key, Rank]:
    """Gives the key with the lowest rank. Keys must be comparable too, since they break ties."""

    def __init__(self) -> None:
        self._ranks: dict[Key, Rank] = {}
        self._heap: list[tuple[Any, Key]] = []  # also has outdated pairs, which `_ranks` tells apart

    def __len__(self) -> int:
        return len(self._ranks)

    def copy(self) -> KeyedHeap[Key, Rank]:
        copy = KeyedHeap[Key, Rank]()
        copy._ranks, copy._heap = self._ranks.copy(), self._heap.copy()
        return copy

    def put(self, key: Key, rank: Rank) -> None:
        if self._ranks.get(key) != rank:
            self._ranks[key] = rank
            heapq.heappush(self._heap, (rank, key))
            self._drop_outdated()

    def discard(self, key: Key) -> None:
        if self._ranks.pop(key, None) is not None:
            self._drop_outdated()

    def first(self) -> tuple[Rank, Key]:
        while self._ranks.get(self._heap[0][1]) != self._heap[0][0]:
            heapq.heappop(self._heap)
        return self._heap[0]

    def _drop_outdated(self) -> None:
        """Once they are the majority, which keeps the average cost of a change constant."""
        if len(self._heap) > 2 * len(self._ranks):
            self._heap = [(rank, key) for key, rank in self._ranks.items()]
            heapq.heapify(self._heap)
