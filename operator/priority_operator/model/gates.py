"""When a pod that was created with scheduling gates joined the queue.

Its PodScheduled condition dates from its creation. The scheduler then changes the reason but not the
status, which shows in `managedFields`, together with the time of its latest write.
"""

from datetime import datetime

import msgspec
from msgspec import field

from priority_operator.model.wire import Wire

_SCHEDULED = 'k:{"type":"PodScheduled"}'


class _Status(Wire, frozen=True):
    conditions: dict[str, dict[str, msgspec.Raw]] = field(name="f:conditions", default={})


class _Fields(Wire, frozen=True):
    status: _Status = field(name="f:status", default=_Status())


class _Manager(Wire, frozen=True):
    time: datetime | None = None
    owns: _Fields = field(name="fieldsV1", default=_Fields())


class _Meta(Wire, frozen=True):
    managed_fields: tuple[_Manager, ...] = ()


class _Pod(Wire, frozen=True):
    metadata: _Meta = _Meta()


_decode = msgspec.json.Decoder(_Pod).decode


def ungated_by(json: bytes | msgspec.Raw) -> float:
    """A moment by which the gates were gone; 0 if nothing shows that there were any."""
    for manager in _decode(json).metadata.managed_fields:
        owned = manager.owns.status.conditions.get(_SCHEDULED, {})
        if manager.time and "f:reason" in owned and "f:status" not in owned:
            return manager.time.timestamp() + 1  # it is rounded down
    return 0
