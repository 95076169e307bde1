"""Bounds the search over a pod's claims, which tenants can make as hard as they like.

Work is counted in steps of about 0.1 microseconds, and not by the clock, so that a pod gets the same answer
on every machine and at every review. Work that is remembered counts as if it were done again.
"""

from priority_operator.model.devices.table import Layout
from priority_operator.planner.devices.needs import Unmet
from priority_operator.planner.reasons import Reason

# For one claim on one model of node, or for joining two claims there. Two pairs of a GPU and a network card,
# each on one of eight PCIe roots, take a tenth of it.
STEPS_FOR_ONE_SEARCH = 200_000
# For one pod: this many, and more for each device that a node can reach. A plain claim takes 3 for each.
_STEPS_FOR_A_POD = 2 * STEPS_FOR_ONE_SEARCH
_STEPS_FOR_A_DEVICE = 50

TOO_HARD = "claims that can be met in too many ways to search"


class Effort:
    def __init__(self, limit: int) -> None:
        self.limit, self.spent = limit, 0
        self._paid_for: set[object] = set()

    @classmethod
    def for_a_pod(cls, layout: Layout) -> Effort:
        return cls(_STEPS_FOR_A_POD + _STEPS_FOR_A_DEVICE * layout.reachable_devices)

    @property
    def exhausted(self) -> bool:
        return self.spent > self.limit

    def spend(self, steps: int) -> None:
        self.spent += steps
        if self.spent > self.limit:
            raise Unmet(Reason.DeviceNotModelled, TOO_HARD)

    def spend_once(self, result: object, steps: int) -> None:
        """For a result that several nodes share."""
        if result not in self._paid_for:
            self._paid_for.add(result)
            self.spend(steps)
