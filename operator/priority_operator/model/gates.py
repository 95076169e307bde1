"""When a pod that was created with scheduling gates joined the queue.

Its PodScheduled condition dates from its creation. The scheduler then changes the reason but not the
status, which shows in `managedFields`, together with the time of its latest write.
"""

from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

import msgspec

from priority_operator.model.pod_wire import Manager

_SCHEDULED = 'k:{"type":"PodScheduled"}'
_read_conditions = msgspec.json.Decoder(dict[str, dict[str, msgspec.Raw]]).decode
_read_time = msgspec.json.Decoder(datetime | None).decode


def ungated_by(managers: Iterable[Manager]) -> float:
    """A moment by which the gates were gone; 0 if nothing shows that there were any."""
    for manager in managers:
        owned = _read_conditions(manager.owns.status.conditions).get(_SCHEDULED, {})
        if "f:reason" in owned and "f:status" not in owned:
            with suppress(ValueError):  # a pod's owner can write any time here, such as the year 0
                if written := _read_time(manager.time):
                    return float(written.timestamp() + 1)  # the API server rounds it down to a second
    return 0
