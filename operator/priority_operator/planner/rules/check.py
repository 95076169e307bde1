"""The one shape in which every rule answers, for all nodes at once."""

from collections.abc import Callable, Container, Iterator
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray

from priority_operator.model.arrays import Ints, Mask
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason

Relief = Callable[[Ints], NDArray[Any]]


class Shortage(NamedTuple):
    """On one node: what is lacking, and how much of it each candidate's eviction gives."""

    amount: int
    relief: list[int]


class Exact(Protocol):
    """For a rule that can be met in several ways, so that no one sum decides it."""

    def passes(self, slot: int, gone: Container[int]) -> bool: ...

    def shortages(self, slot: int, rows: Ints) -> Iterator[list[Shortage]]:
        """For each way, all that victims among these rows must make up for."""


class Check(NamedTuple):
    """A node passes where its excess is not positive.

    `relief` says how far evicting each given pod lowers the excess on that pod's own node. Without it,
    no eviction helps. With `exact`, that much relief is needed, but may not be enough.
    """

    reason: Reason
    excess: NDArray[Any]
    relief: Relief | None = None
    detail: str = ""
    exact: Exact | None = None


class NeededPods(NamedTuple):
    """Pods that the preemptor needs: a plan may evict only `spare` of them on each node."""

    templates: Mask
    spare: Ints


def by_template(draft: Draft, amounts: NDArray[Any]) -> Relief:
    return lambda rows: amounts[draft.running.template[rows]]
