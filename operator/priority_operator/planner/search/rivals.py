"""Pending pods of higher priority ignore our nomination, so room that suits them is lost to them."""

from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import is_managed
from priority_operator.planner.rules.devices import worth_checking
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.rules.node import suitable


class Rivals:
    def __init__(self, draft: Draft, template: Template, serve_patient: bool = False) -> None:
        """With `serve_patient`, higher pods for which nobody ever preempts may take the room."""
        self._draft = draft
        self._fits: dict[Template, Fit] = {}
        cluster = draft.cluster

        def may_run(rival: Template) -> bool:
            """A pod that uses something we do not model may lack more than room, so it is no rival."""
            return any(pod.waiting and not pod.waiting.unmodelled for pod in cluster.pending[rival].values())

        higher = draft.memo(
            ("higher", template.priority),
            lambda: [each for each in cluster.pending if each.priority > template.priority and may_run(each)],
        )
        # The templates of the higher Pending pods that hold no room yet.
        self.waiting = [
            each
            for each in higher
            if len(cluster.pending[each]) > len(draft.holds.get(each, ()))
            and not (serve_patient and each.never_preempts and not is_managed(cluster, each))
            and not template.lifecycle.same_gang(each.lifecycle)
        ]

    def taker(self, slot: int, victims: list[int]) -> Pod | None:
        """The pod that would take the room these victims leave, if any."""
        draft = self._draft
        freed = [draft.running.pod(row).template.requests for row in victims] if self.waiting else []
        for rival in self.waiting:
            roomy = suitable(draft.nodes, rival.placement)[slot] and all(
                draft.offers(resource)
                and amount
                <= draft.free(resource, rival.priority)[slot] + sum(each.get(resource, 0) for each in freed)
                for resource, amount in rival.requests.items()
            )
            if roomy and worth_checking(draft, rival):
                if rival not in self._fits:
                    self._fits[rival] = Fit(draft, rival)
                fit, held = self._fits[rival], draft.holds.get(rival, ())
                # One that already fits somewhere is not waiting for room.
                if not fit.as_is.any() and fit.failure(slot, victims) is None:
                    return next(pod for uid, pod in draft.cluster.pending[rival].items() if uid not in held)
        return None

    def contested_by(self, rival: Pod, rows: Ints) -> Mask:
        """The nodes that this rival would fit on, were all these pods gone."""
        return self._fits[rival.template].fits_without(rows)
