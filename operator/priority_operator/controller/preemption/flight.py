"""One plan while it is carried out."""

import asyncio
from dataclasses import dataclass, field

from priority_operator.model.pods import Pod
from priority_operator.model.view import View
from priority_operator.planner.plan import Plan
from priority_operator.policy.record import Preemption

STALE = "the view was behind the API server"


class Abandoned(Exception):
    """The plan stops here. It backs off if planning again at once would only repeat it."""

    def __init__(self, why: str, back_off: bool = False) -> None:
        super().__init__(why)
        self.back_off = back_off


@dataclass(eq=False)
class Flight:
    plan: Plan
    record: Preemption | None = None
    evicted: set[str] = field(default_factory=set)  # also those whose eviction may have gone through
    evicted_at: float = 0
    bound_to: str = ""
    nomination_changes: int = 0
    # A plan may count on room that earlier plans on its node leave over, so it evicts after them.
    after: list[asyncio.Event] = field(default_factory=list)
    done_evicting: asyncio.Event = field(default_factory=asyncio.Event)
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    changed: asyncio.Event = field(default_factory=asyncio.Event)

    def pending_pod(self, view: View) -> Pod:
        pod = view.current(self.plan.pod)
        if pod is None or pod.node or pod.deadline:
            raise Abandoned("the pod is gone")
        return pod
