"""What one namespace's Events tell of preemption: all that a tenant can see of it."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime

import msgspec

from priority_operator.model.pods import FIELD_MANAGER, Pod
from priority_operator.model.wire import Named, Wire

EVICTED, MADE_ROOM = "Preempted", "Preempting"
MOVED = "Moved"
ABOUT_MOVES = ("Moving", MOVED, "MoveUndone", "StillDetached")

_MESSAGE_LIMIT = 2048  # characters: twice what the scheduler may write, and a tenant may write a megabyte
_UID = re.compile(r"(?:with UID )?([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")


class _Subject(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""


class _Source(Wire, frozen=True):
    component: str = ""


class _Series(Wire, frozen=True):
    last_observed_time: datetime | None = None


class Event(Named, frozen=True):
    involved_object: _Subject = _Subject()
    reason: str = ""
    message: str = ""
    source: _Source = _Source()
    series: _Series | None = None
    last_timestamp: datetime | None = None
    event_time: datetime | None = None


class PodEvent(msgspec.Struct, frozen=True):
    time: datetime
    pod: str
    uid: str
    by: str
    reason: str
    message: str


def pod_events(events: Iterable[Event], pods: Iterable[Pod]) -> list[PodEvent]:
    """The operator's and the scheduler's, oldest first, with a name in place of each UID that is known."""
    about_pods = [each for each in events if each.involved_object.kind == "Pod"]
    names = {each.involved_object.uid: each.involved_object.name for each in about_pods}
    names |= {pod.uid: pod.name for pod in pods}
    told = [
        PodEvent(
            (each.series and each.series.last_observed_time)
            or each.last_timestamp
            or each.event_time
            or datetime.fromtimestamp(0, UTC),
            f"{each.metadata.namespace}/{each.involved_object.name}",
            each.involved_object.uid,
            "Operator" if each.source.component == FIELD_MANAGER else "Scheduler",
            each.reason,
            _UID.sub(lambda found: names.get(found[1], found[0]), each.message[:_MESSAGE_LIMIT]),
        )
        for each in about_pods
        if each.source.component == FIELD_MANAGER or each.reason in (EVICTED, "FailedScheduling")
    ]
    return sorted(told, key=lambda each: each.time)
