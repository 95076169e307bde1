"""Pending pods of higher priority ignore our nomination, so room that suits them is lost to them."""

from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.pods import Pod, Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import is_managed
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.rules.node import suitable


class Rivals:
    def __init__(self, draft: Draft, template: Template, serve_patient: bool = False) -> None:
        """A patient rival is one for which nobody will ever preempt. To serve it is to let it take room."""
        self._draft = draft
        self._fits: dict[Template, Fit] = {}
        cluster = draft.cluster

        def may_run(rival: Template) -> bool:
            """Of a pod that is not modelled, nothing shows that room is all it lacks."""
            return any(pod.waiting and not pod.waiting.unmodelled for pod in cluster.pending[rival].values())

        higher = draft.memo(
            ("higher", template.priority),
            lambda: [each for each in cluster.pending if each.priority > template.priority and may_run(each)],
        )
        self._unheld = [
            each
            for each in higher
            if len(cluster.pending[each]) > len(draft.holds.get(each, ()))
            and not (serve_patient and each.never_preempts and not is_managed(cluster, each))
            and not template.lifecycle.same_gang(each.lifecycle)
        ]

    def taker(self, slot: int, victims: list[int]) -> Pod | None:
        """The pod that would take the room these victims leave, if any."""
        draft = self._draft
        freed = [draft.running.pod(row).template.requests for row in victims] if self._unheld else []
        for rival in self._unheld:
            roomy = suitable(draft.nodes, rival.placement)[slot] and all(
                draft.offers(resource)
                and amount
                <= draft.free(resource, rival.priority)[slot] + sum(each.get(resource, 0) for each in freed)
                for resource, amount in rival.requests.items()
            )
            if roomy:
                if rival not in self._fits:
                    self._fits[rival] = Fit(draft, rival)
                fit, held = self._fits[rival], draft.holds.get(rival, ())
                # One that already fits somewhere is not waiting for room.
                if not fit.as_is.any() and fit.failure(slot, victims) is None:
                    return next(pod for uid, pod in draft.cluster.pending[rival].items() if uid not in held)
        return None

    def contested_by(self, rival: Pod, rows: Ints) -> Mask:
        """The nodes that a taker would fit on, were all these pods gone."""
        return self._fits[rival.template].fits_without(rows)
