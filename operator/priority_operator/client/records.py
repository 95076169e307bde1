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


async def save_outcome(api: Api, record: Preemption) -> None:
    await api.patch(
        PREEMPTIONS.path(name=record.name) + "/status", {"status": msgspec.to_builtins(record.status)}
    )


async def delete_record(api: Api, name: str) -> None:
    await api.send("DELETE", PREEMPTIONS.path(name=name))
