"""The terms in which one node's victims are chosen. They are plain numbers, with nothing of Kubernetes."""

from collections.abc import Callable, Hashable
from typing import NamedTuple

Amounts = tuple[int, ...]


class Option(NamedTuple):
    """A pod that may be evicted."""

    row: int
    rank: int
    cost: float
    relief: Amounts  # how much its eviction frees, for each check that fails on the node
    caps: Amounts = ()  # indexes of the PDBs and budgets that its eviction draws on
    tag: Hashable = None  # options with equal tags add the same to the surcharge


# What a set costs beyond the sum of its options. With it, a set never costs less than a part of it.
Surcharge = Callable[[list[Option]], float]
