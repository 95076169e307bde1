"""Writes Preemption records."""

from collections.abc import Mapping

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
    """Evictions alone leave the outcome as it is, so that they cannot reopen a record by arriving late."""
    status = msgspec.to_builtins(record.status)
    if only_if_open:
        stored = await api.items(PREEMPTIONS.path(), f"metadata.name={record.name}")
        if any(msgspec.json.decode(each, type=Preemption).finished for each in stored):
            return
    if not record.finished:
        status = {name: status[name] for name in ("evicted", "unconfirmed", "evictedAt")}
    await amend_status(api, record.name, status)


async def amend_status(api: Api, name: str, fields: Mapping[str, object]) -> None:
    await api.patch(f"{PREEMPTIONS.path(name=name)}/status", {"status": fields})


async def delete_record(api: Api, name: str) -> None:
    await api.send("DELETE", PREEMPTIONS.path(name=name))
