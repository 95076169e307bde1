"""A pod that a workload wants, and what becomes of it."""

from dataclasses import dataclass

import msgspec

from priority_operator.analysis.simulation.baseline import Origin
from priority_operator.analysis.simulation.placer import Stuck
from priority_operator.model.pods import Pod

UNPLACED = ("Pending", "Lost")


class Fate(msgspec.Struct, rename="camel", omit_defaults=True):
    """What becomes of one pod, or of the replacement that stands in for it."""

    pod: str
    priority: int
    # Placed, Moved to another node for any reason, Pending, Retired by a rollout, or Lost if not replaced
    outcome: str
    origin: str = ""
    node: str = ""
    evicted_by: str = ""
    evicted_for: str = ""
    broke_pdb: bool = False
    lost_work: float = 0
    why: str = ""
    delay: int = 0  # in seconds
    workload: str = ""
    # If the operator moves it. Such a pod does not count as evicted.
    move: str = ""  # ReplacementFirst or EvictionFirst
    moved_for: str = ""
    failed_move: str = ""  # for a preemptor: why a move for it failed


@dataclass(slots=True, eq=False)
class Replica:
    """It outlives the pods that fill it."""

    origin: Origin
    model: Pod
    fate: Fate
    pod: Pod | None = None
    pending_anyway: bool = False
    stuck: Stuck | None = None
    held_up: str = ""  # why it had to wait, if not by design
    may_move_at: float = 0  # when a move that failed for it is worth another try
    wanted: bool = True
    failed: bool = False  # with its whole Job

    @property
    def runs(self) -> bool:
        return bool(self.pod and self.pod.node)
