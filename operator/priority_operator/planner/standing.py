"""How a running pod stands as a victim, as far as its template and the policies decide."""

from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Floats, Ints
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import NAME, Cluster
from priority_operator.policy.priority import enforced, pod_breaches, replacement_priority
from priority_operator.policy.terms import Terms, terms_of

# From the most to the least lasting.
LASTING_SHIELDS = (
    Reason.SystemPod,
    Reason.ClassGone,
    Reason.UnreadablePolicy,
    Reason.Protected,
    Reason.Observed,
)
SEVERAL_PDBS = 1


class Standing(NamedTuple):
    rank: int  # the higher of its priority and its replacement's
    comes_back: bool
    shield: Reason | None
    shielded_by: tuple[str, ...]
    pdbs: tuple[str, ...]
    terms: Terms


def standing_of(cluster: Cluster, pod: Template) -> Standing:
    terms = terms_of(cluster, pod)
    ours = pod.namespace == cluster.home and pod.labels.get("app.kubernetes.io/name") == NAME
    system = pod.namespace == "kube-system" or pod.class_name.startswith("system-")
    causes = (
        (pod.namespace,) if ours or system or pod.owner_kind in ("Node", "DaemonSet") else (),
        (pod.class_name,) if pod.class_name and pod.class_name not in cluster.classes else (),
        terms.unreadable,
        terms.protected,
        terms.observed,
    )
    shield, names = next(
        ((each, by) for each, by in zip(LASTING_SHIELDS, causes, strict=True) if by), (None, ())
    )
    return Standing(
        rank=max(pod.priority, replacement_priority(cluster, pod)),
        comes_back=bool(pod.owner_kind) and not enforced(pod_breaches(cluster, pod)),
        shield=shield,
        shielded_by=names,
        pdbs=tuple(sorted(pdb.key for pdb in cluster.pdbs_over(pod))),
        terms=terms,
    )


class Standings:
    """The standing of every template in use, and its parts as arrays."""

    def __init__(self, draft: Draft) -> None:
        templates = draft.templates
        self._running = draft.running
        self._all = templates.column("standing", lambda each: standing_of(draft.cluster, each), object)

        def of(template: Template) -> Standing:
            standing: Standing = self._all[templates.slots[template]]
            return standing

        self.of = of
        self.priority: Ints = templates.column("priority", lambda each: each.priority, np.int64)
        self.rank: Ints = templates.column("rank", lambda each: of(each).rank, np.int64)
        self.shield: Ints = templates.column(
            "shield", lambda each: (None, *LASTING_SHIELDS).index(of(each).shield), np.int8
        )
        self.min_run_time: Floats = templates.column(
            "run time", lambda each: of(each).terms.min_run_time, float
        )
        self.pdb: Ints = templates.column("pdb", lambda each: _pdb_code(of(each).pdbs), np.int64)

    def at(self, row: int) -> Standing:
        standing: Standing = self._all[self._running.template[row]]
        return standing


def standings(draft: Draft) -> Standings:
    return draft.memo("standings", lambda: Standings(draft))


def _pdb_code(keys: tuple[str, ...]) -> int:
    return SEVERAL_PDBS if len(keys) > 1 else hash(keys[0]) if keys else 0
