"""Requests against allocatable, pod slots included."""

from collections.abc import Iterator

from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check, by_template


def resources(draft: Draft, pod: Template) -> Iterator[Check]:
    for resource, amount in sorted(pod.requests.items()):
        if resource in draft.nodes.average:
            relief = by_template(draft, draft.templates.requests(resource))
            yield Check(Reason.Insufficient, amount - draft.free(resource, pod.priority), relief, resource)
        else:
            yield Check(Reason.Insufficient, draft.nodes.present, detail=resource)
