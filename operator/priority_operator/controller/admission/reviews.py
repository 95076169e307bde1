"""The AdmissionReview envelope, for the webhooks that are too busy to go through Kopf."""

from typing import Any

import msgspec

from priority_operator.model.wire import Wire


class Request(Wire, frozen=True):
    uid: str
    object: msgspec.Raw
    old_object: msgspec.Raw = msgspec.Raw(b"{}")
    namespace: str = ""


class _Review(Wire, frozen=True):
    request: Request


def read_request(body: bytes) -> Request:
    return msgspec.json.decode(body, type=_Review).request


def answer(request: Request, **fields: object) -> dict[str, Any]:
    response = {"uid": request.uid, "allowed": True, **fields}
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
