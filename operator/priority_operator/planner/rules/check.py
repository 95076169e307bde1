"""What every scheduling rule returns: its verdict on all nodes at once."""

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
    """For a rule that can be met in several ways, such as by different devices, so that no sum decides."""

    def passes(self, slot: int, gone: Container[int]) -> bool: ...

    def shortages(self, slot: int, rows: Ints) -> Iterator[list[Shortage]]:
        """For each way to meet the rule, what is lacking and how much of it each of these pods frees."""


class Check(NamedTuple):
    """One rule's verdict. `excess` is how much each node lacks, such as CPU; a node passes at 0 or below.

    `relief` takes rows of running pods, and gives how much evicting each lowers the excess on its node.
    Without it, no eviction helps. With `exact`, relief that covers the excess is needed but may not be
    enough, and `exact` decides.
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
    """The relief of a rule for which each template frees a fixed amount."""
    return lambda rows: amounts[draft.running.template[rows]]
