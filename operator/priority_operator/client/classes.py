"""Replaces a PriorityClass. Its preemptionPolicy is immutable, so that means deleting and creating it."""

import asyncio
import signal
from typing import Any

from priority_operator.client.api import Api, ApiError
from priority_operator.model.view import CLASSES

type Manifest = dict[str, Any]

# The pause between tries doubles, so together they take 2.5 s: as long as the class may be missing.
_TRIES = 8
_FIRST_PAUSE = 0.02  # seconds


async def replace_class(api: Api, stored: Manifest, old: Manifest, new: Manifest) -> None:
    """`stored` is the class as it was read, and `old` the same without the server's own fields."""
    meta = stored["metadata"]
    path, unchanged = CLASSES.path(name=meta["name"]), {key: meta[key] for key in ("uid", "resourceVersion")}
    if old.get("preemptionPolicy") == new["preemptionPolicy"]:
        await api.send("PUT", path, new | {"metadata": new["metadata"] | unchanged})
        return
    if meta.get("finalizers"):
        raise ApiError(
            409, "it has finalizers, so it could not be created again at once; nothing was changed"
        )
    await _rehearse(api, new)
    interrupts = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the class must not stay deleted
    try:
        await _swap(api, path, unchanged, old, new)
    finally:
        signal.signal(signal.SIGINT, interrupts)


async def _rehearse(api: Api, new: Manifest) -> None:
    """Finds a missing permission or a refusal by admission while the class still exists."""
    try:
        await api.send("POST", CLASSES.path(), new, params={"dryRun": "All"})
    except ApiError as error:
        # These two only mean that the class has not been deleted yet.
        if error.status != 409 and f"PriorityClass {new['metadata']['name']} is already" not in str(error):
            raise ApiError(error.status, f"{error}; nothing was changed") from None


async def _swap(api: Api, path: str, unchanged: dict[str, str], old: Manifest, new: Manifest) -> None:
    try:
        await api.send("DELETE", path, {"preconditions": unchanged})
    except ApiError as error:
        if 0 < error.status < 500:
            raise ApiError(error.status, f"{error}; nothing was changed") from None
    try:
        await _create(api, path, new)
    except ApiError as error:
        try:
            await _create(api, path, old)
        except ApiError:
            raise ApiError(
                error.status, f"{error}; it could not be restored either, so apply the copy now"
            ) from None
        raise ApiError(error.status, f"{error}; the class was restored") from None


async def _create(api: Api, path: str, manifest: Manifest) -> None:
    """The API server takes a moment to forget a deleted global default, and a reply may be lost."""
    for attempt in range(_TRIES):
        try:
            await api.send("POST", CLASSES.path(), manifest)
            return
        except ApiError as error:
            if (
                error.status == 409
                and (await api.get(path))["preemptionPolicy"] == manifest["preemptionPolicy"]
            ):
                return
            temporary = error.status == 0 or error.status >= 500 or "is already" in str(error)
            if not temporary or attempt + 1 == _TRIES:
                raise
        await asyncio.sleep(_FIRST_PAUSE * 2**attempt)
