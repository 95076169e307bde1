"""Host ports."""

from collections.abc import Iterator

from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check, by_template


def host_ports(draft: Draft, template: Template) -> Iterator[Check]:
    if ports := template.placement.ports:

        def clashes(other: Template) -> bool:
            return any(ours.clashes(theirs) for theirs in other.placement.ports for ours in ports)

        clashing = draft.templates.column(("ports", ports), clashes, intrinsic=True)
        excess = draft.per_node(draft.rows_of(clashing))
        for hold in draft.holds_against(template, clashes):
            excess[hold.slot] += 1
        yield Check(Reason.HostPort, excess, by_template(draft, clashing))
