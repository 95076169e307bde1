"""The one shape in which every rule answers, for all nodes at once."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from priority_operator.model.arrays import Ints, Mask
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason

Relief = Callable[[Ints], NDArray[Any]]


class Check(NamedTuple):
    """A node passes where its excess is not positive.

    `relief` says how far evicting each given pod lowers the excess on that pod's own node. Without it,
    no eviction helps.
    """

    reason: Reason
    excess: NDArray[Any]
    relief: Relief | None = None
    detail: str = ""


class Keep(NamedTuple):
    """Pods that the preemptor needs: a plan may evict only `spare` of them on each node."""

    templates: Mask
    spare: Ints


def by_template(draft: Draft, amounts: NDArray[Any]) -> Relief:
    return lambda rows: amounts[draft.running.template[rows]]
