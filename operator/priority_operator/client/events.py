"""Kubernetes Events. The same news about the same object always gets the same name, so it is told once."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

from priority_operator.client.api import Api, ApiError
from priority_operator.model.pods import FIELD_MANAGER
from priority_operator.model.store import Kind
from priority_operator.model.view import EVENTS
from priority_operator.model.wire import derived_name

REMIND_AFTER = 1800  # seconds; half the hour after which the API server deletes an Event
MESSAGE_LIMIT = 1024  # characters; what events.k8s.io allows for a note


class Subject(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    uid: str


def reminder() -> int:
    """News that changes every REMIND_AFTER, so that an Event about a lasting state is posted again."""
    return int(time.time() // REMIND_AFTER)


async def post_event(
    api: Api, about: Subject, reason: str, message: str, warning: bool, news: object
) -> None:
    now = datetime.now(UTC).replace(microsecond=0)
    event = {
        "metadata": {"name": derived_name(about.name, about.uid, reason, news)},
        "involvedObject": {
            "apiVersion": about.kind.api_version,
            "kind": about.kind.name,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        await api.send("POST", EVENTS.path(about.namespace or "default"), event)
    except ApiError as error:
        if error.status != 409:
            raise
