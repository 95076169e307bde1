"""Writes Preemption records."""

import msgspec

from priority_operator.client.api import Api, ApiError
from priority_operator.policy.record import PREEMPTIONS, Preemption


async def create_record(api: Api, record: Preemption) -> None:
    body = {
        "apiVersion": PREEMPTIONS.api_version,
        "kind": PREEMPTIONS.name,
        "metadata": {"name": record.name},
        "spec": record.spec,
    }
    try:
        await api.send("POST", PREEMPTIONS.path(), body)
    except ApiError as error:
        if error.status != 409:  # the name is derived from the plan, so this is the same record
            raise


async def save_status(api: Api, record: Preemption, only_if_open: bool = False) -> None:
    """Of an open record only the evictions are written, so that a late write cannot undo an outcome."""
    status = msgspec.to_builtins(record.status)
    if only_if_open:
        stored = await api.items(PREEMPTIONS.path(), f"metadata.name={record.name}")
        if any(msgspec.json.decode(each, type=Preemption).finished for each in stored):
            return
    if not record.finished:
        status = {name: status[name] for name in ("evicted", "unconfirmed", "evictedAt")}
    await api.patch(f"{PREEMPTIONS.path(name=record.name)}/status", {"status": status})


async def delete_record(api: Api, name: str) -> None:
    await api.send("DELETE", PREEMPTIONS.path(name=name))
