"""Kubernetes Events. The same news about the same object always gets the same name, so it is told once."""

from datetime import UTC, datetime
from typing import NamedTuple

from priority_operator.client.api import Api, ApiError
from priority_operator.model.pods import FIELD_MANAGER
from priority_operator.model.store import Kind
from priority_operator.model.view import EVENTS
from priority_operator.model.wire import derived_name

REMIND_AFTER = 1800  # Events expire after an hour
_MESSAGE_LIMIT = 1024


class Subject(NamedTuple):
    kind: Kind
    namespace: str
    name: str
    uid: str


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
        "message": message[:_MESSAGE_LIMIT],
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
