"""Requests against allocatable, pod slots included."""

from collections.abc import Iterator

from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check, by_template


def resources(draft: Draft, template: Template) -> Iterator[Check]:
    for resource, amount in sorted(template.requests.items()):
        if draft.offers(resource):
            relief = by_template(draft, draft.templates.requests(resource))
            yield Check(
                Reason.Insufficient, amount - draft.free(resource, template.priority), relief, resource
            )
        else:
            yield Check(Reason.Insufficient, draft.nodes.present, detail=resource)
