"""Place holders: pods that never run, and only keep a node's room where a nomination cannot.

One is gated, so the scheduler never tries it, and nominated, so the scheduler keeps pods of equal or lower
priority out of its room. They live in the operator's namespace, named after the pod that moves or waits.
"""

from typing import Any

from priority_operator.model.pods import Pod, Template
from priority_operator.model.view import View

PLACE_GATE = "priorityoperator.dev/holds-a-place"
_PREFIX = "place-of-"


def holder_name(uid: str) -> str:
    return _PREFIX + uid


def held_for(pod: Pod) -> str:
    """For a pod in the operator's namespace: the UID of the pod whose place it holds, if it holds one."""
    is_holder = pod.waiting and pod.waiting.gated and pod.name.startswith(_PREFIX)
    return pod.name.removeprefix(_PREFIX) if is_holder else ""


def holder_manifest(view: View, moved: Pod, against_equals: bool) -> dict[str, Any]:
    requests = {
        resource: f"{amount}m" if resource == "cpu" else str(amount)
        for resource, amount in moved.template.requests.items()
        if resource != "pods"
    }
    container = {
        "name": "none",
        "image": "none",
        "resources": {"requests": requests, "limits": requests},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    spec = {
        "priorityClassName": moved.template.class_name
        if against_equals
        else _next_lower_class(view, moved.template),
        "schedulerName": moved.template.lifecycle.scheduler,
        "schedulingGates": [{"name": PLACE_GATE}],
        "automountServiceAccountToken": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": holder_name(moved.uid)}, "spec": spec}


def _next_lower_class(view: View, moved: Template) -> str:
    lower = [(each.value, each.name) for each in view.classes.values() if each.value < moved.priority]
    if moved.priority > 0 and not any(each.global_default for each in view.classes.values()):
        lower.append((0, ""))
    return max(lower)[1] if lower else moved.class_name
