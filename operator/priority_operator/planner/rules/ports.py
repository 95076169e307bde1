"""Host ports."""

from collections import defaultdict
from collections.abc import Iterator

from priority_operator.model.placement import EVERY_PORT, HostPort
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.check import Check, by_template


def host_ports(draft: Draft, template: Template) -> Iterator[Check]:
    if ports := template.placement.ports:
        by_number = defaultdict[int, list[HostPort]](list)
        for port in ports:
            by_number[port.host_port].append(port)

        def clashes(other: Template) -> bool:
            taken = other.placement.ports
            return taken == EVERY_PORT or any(
                ours.clashes(theirs) for theirs in taken for ours in by_number.get(theirs.host_port, ())
            )

        clashing = draft.templates.column(("ports", hash(ports)), clashes, intrinsic=True)
        excess = draft.per_node(draft.rows_of(clashing))
        for hold in draft.holds_against(template, clashes):
            excess[hold.slot] += 1
        yield Check(Reason.HostPort, excess, by_template(draft, clashing))
