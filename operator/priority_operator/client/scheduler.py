"""Has kube-scheduler try the pods that wait for devices again.

It may try a pod at the very moment when another's allocation is on its way to being refused. The device then
looks taken, and the refusal is no event that would bring the pod up again. Any change to a DeviceClass is.
"""

import secrets

from priority_operator.client.api import Api
from priority_operator.model.devices.slices import API, DEVICE_CLASSES
from priority_operator.policy.admission import VALIDATING, Admission
from priority_operator.policy.cluster import NAME
from priority_operator.policy.fields import GROUP

WAKE_UP_CLASS = f"{NAME}-wake-up"


async def wake_scheduler(api: Api, admission: Admission) -> None:
    """The class selects nothing, and is collected with the webhook that makes it necessary."""
    owner = {"apiVersion": VALIDATING.api_version, "kind": VALIDATING.name, "name": NAME}
    metadata = {
        "name": WAKE_UP_CLASS,
        "annotations": {f"{GROUP}/changed": secrets.token_hex(4)},
        "ownerReferences": [
            owner | {"uid": each.metadata.uid} for each in [admission.validating.get(NAME)] if each
        ],
    }
    spec = {"selectors": [{"cel": {"expression": "false"}}]}
    await api.send_once(
        "PATCH",
        DEVICE_CLASSES.path(name=WAKE_UP_CLASS),
        {"apiVersion": API, "kind": DEVICE_CLASSES.name, "metadata": metadata, "spec": spec},
        content_type="application/apply-patch+yaml",
        params={"fieldManager": NAME, "force": "true"},
    )
