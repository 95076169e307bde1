"""Pending pods of higher priority ignore our nomination, so room that suits them is lost to them."""

from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.fit import Fit
from priority_operator.planner.rules.node import suitable


class Rivals:
    def __init__(self, draft: Draft, template: Template) -> None:
        self._draft = draft
        self._fits: dict[Template, Fit] = {}
        pending = draft.cluster.pending
        higher = draft.memo(
            ("higher", template.priority),
            lambda: [each for each in pending if each.priority > template.priority],
        )
        self._unheld = [each for each in higher if len(pending[each]) > len(draft.holds.get(each, ()))]

    def taker(self, slot: int, victims: list[int]) -> str:
        """The pod that would take the room these victims leave, if any."""
        draft = self._draft
        freed = [draft.running.pod(row).template.requests for row in victims]
        for rival in self._unheld:
            roomy = suitable(draft.nodes, rival.placement)[slot] and all(
                resource in draft.nodes.average
                and amount
                <= draft.free(resource, rival.priority)[slot] + sum(each.get(resource, 0) for each in freed)
                for resource, amount in rival.requests.items()
            )
            if roomy:
                if rival not in self._fits:
                    self._fits[rival] = Fit(draft, rival)
                fit = self._fits[rival]
                # One that already fits somewhere is not waiting for room.
                if not fit.as_is.any() and fit.failure(slot, victims) is None:
                    return min(pod.key for pod in draft.cluster.pending[rival].values())
        return ""
