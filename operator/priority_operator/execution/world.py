"""What a step sees besides its own run."""

import sys
from collections.abc import Mapping
from typing import NamedTuple

from priority_operator.execution.proofs import Proof
from priority_operator.execution.replacements import Replacements
from priority_operator.model.pods import Pod
from priority_operator.policy.cluster import Cluster


class World(NamedTuple):
    cluster: Cluster
    now: float
    replacements: Replacements
    may_act: bool = True  # we hold the Lease, and every watch is open
    its_turn: bool = True  # no earlier plan that shares a node or a PDB is still evicting
    eviction_slots: int = sys.maxsize  # how many evictions the driver could send at once for this run
    watch_proof: Proof | None = None  # the newest of any run
    bindings: Mapping[str, str] = {}  # nodes by UID, as the watch showed them; a short pod may be gone again


class Unbound(NamedTuple):
    """A preemptor that is still Pending, as the view has it now, and the node planned for it."""

    pod: Pod
    node: str
