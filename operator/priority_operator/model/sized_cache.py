"""A cache whose keys are tenants' text. It counts bytes, since one key can be a thousand times another."""

_BYTES_PER_ENTRY = 200  # what even the smallest key and value take
_LARGEST_SHARE = 32  # an entry of over 1/32 of the cache is not kept, so that a few cannot empty it


class SizedCache[K, V](dict[K, V]):
    """Read it as a dict, and write with `keep`. When it is full it starts afresh."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._used = capacity, 0

    def keep(self, key: K, value: V, size: int) -> V:
        size += _BYTES_PER_ENTRY
        if size * _LARGEST_SHARE <= self._capacity:
            if self._used + size > self._capacity:
                self.clear()
            self._used += size
            self[key] = value
        return value

    def clear(self) -> None:
        super().clear()
        self._used = 0
