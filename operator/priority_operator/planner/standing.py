"""How a running pod stands as a victim, as far as its template and the policies decide."""

from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import NAME, NAME_LABEL, Cluster
from priority_operator.policy.kin import once_per_kin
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
_PARTS = np.dtype(
    [
        ("all", object),
        ("rank", np.int64),
        ("comes_back", bool),
        ("shield", np.int8),
        ("min_run_time", float),
        ("pdb", np.int64),
    ],
    align=True,
)


class Standing(NamedTuple):
    rank: int  # the higher of its priority and its replacement's
    comes_back: bool
    shield: Reason | None
    shielded_by: tuple[str, ...]
    pdbs: tuple[str, ...]
    terms: Terms


def standing_of(cluster: Cluster, pod: Template) -> Standing:
    terms = terms_of(cluster, pod)
    ours = pod.namespace == cluster.home and pod.labels.get(NAME_LABEL) == NAME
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
        pdbs=tuple(pdb.key for pdb in cluster.pdb_index.over(pod)),
        terms=terms,
    )


class Standings:
    """The standing of every template in use, and its parts as arrays."""

    def __init__(self, draft: Draft) -> None:
        cluster, templates = draft.cluster, draft.templates
        self._running = draft.running
        parts = templates.column(
            "standing", once_per_kin(cluster, lambda each: _parts(standing_of(cluster, each))), _PARTS
        )
        self._all = parts["all"]
        self.priority: Ints = templates.column(
            "priority", lambda each: each.priority, np.int64, intrinsic=True
        )
        self.rank: Ints = parts["rank"]
        self.comes_back: Mask = parts["comes_back"]
        self.shield: Ints = parts["shield"]
        self.min_run_time: Floats = parts["min_run_time"]
        self.pdb: Ints = parts["pdb"]

    def of(self, template: Template) -> Standing:
        standing: Standing = self._all[self._running.templates.slots[template]]
        return standing

    def at(self, row: int) -> Standing:
        standing: Standing = self._all[self._running.template[row]]
        return standing


def standings(draft: Draft) -> Standings:
    return draft.memo("standings", lambda: Standings(draft))


def _parts(standing: Standing) -> tuple[object, ...]:
    pdbs, shield = standing.pdbs, (None, *LASTING_SHIELDS).index(standing.shield)
    pdb = SEVERAL_PDBS if len(pdbs) > 1 else hash(pdbs[0]) if pdbs else 0
    return standing, standing.rank, standing.comes_back, shield, standing.terms.min_run_time, pdb
