"""Labels and requests that are too many to keep by name. They can still be looked up, so they still count.

Each name is kept as 32 bits of Python's hash, which is salted anew in each process, so a tenant cannot
arrange a collision. By chance, one look-up in a million among 4,000 names finds a name that is not there.
"""

from array import array
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_LOW_BITS = 0xFFFFFFFF


class HashedText(str):
    """Stands for a text of which only the hash is known, and equals that text."""

    __slots__ = ()

    def __hash__(self) -> int:
        return int(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and hash(other) & _LOW_BITS == int(self)

    def __ne__(self, other: object) -> bool:
        return not self == other


class _Table:
    """Numbers by the hash of their name."""

    def __init__(self, names: Mapping[str, object], numbers: NDArray[Any]) -> None:
        hashes = _hashes(iter(names))
        order = np.argsort(hashes)
        # Plain arrays, since numpy takes ten times as long to look up one item.
        self.hashes = array("I", hashes[order].tobytes())
        self.numbers = array(numbers.dtype.char, numbers[order].tobytes())

    def find(self, name: str) -> int | None:
        wanted = hash(name) & _LOW_BITS
        at = bisect_left(self.hashes, wanted)
        return self.numbers[at] if at < len(self.hashes) and self.hashes[at] == wanted else None


def _hashes(texts: Iterator[str]) -> NDArray[np.uint32]:
    return np.fromiter(map(hash, texts), np.int64).astype(np.uint32)


class HashedLabels(Mapping[str, str]):
    """A pod's labels, at 8 bytes each. Selectors match them as they would match the labels themselves."""

    # By identity, like the template that holds them.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, labels: Mapping[str, str]) -> None:
        self._table = _Table(labels, _hashes(iter(labels.values())))

    def __getitem__(self, key: str) -> str:
        if (value := self._table.find(key)) is None:
            raise KeyError(key)
        return HashedText(value)

    def __iter__(self) -> Iterator[str]:
        return map(HashedText, self._table.hashes)

    def __len__(self) -> int:
        return len(self._table.hashes)


class HashedAmounts(dict[str, int]):
    """A pod's requests. It lists only `listed` of them, but `get` finds any."""

    def __init__(self, amounts: Mapping[str, int], listed: tuple[str, ...]) -> None:
        super().__init__({name: amounts[name] for name in listed if name in amounts})
        self._table = _Table(amounts, np.fromiter(amounts.values(), np.int64))

    def get(self, name: str, default: Any = None, /) -> Any:
        return self._table.find(name) or default

    def content_hash(self) -> int:
        return hash(self._table.hashes.tobytes() + self._table.numbers.tobytes())
