"""What a running pod's template and the policies say of it as a victim."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.model.pods import Template
from priority_operator.planner.cost.units import unit_traits
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.policy.cluster import NAME, NAME_LABEL, Cluster
from priority_operator.policy.equivalence import once_per_equivalence_class
from priority_operator.policy.priority import enforced, pod_breaches, replacement_priority
from priority_operator.policy.terms import Terms, terms_of

SEVERAL_PDBS = 1  # in `VictimInfos.pdb`, which otherwise has the hash of the one PDB's key, or 0
# The rank of a DaemonSet's pod, above any priority. It cannot run elsewhere and its node may need it, so it
# goes only if nothing else will do. It has no shield, since any tenant can make a DaemonSet.
DAEMON_RANK = 2**31
_REASONS = (None, *Reason)  # an array holds a reason as its place in here
_PARTS = np.dtype(
    [
        ("all", object),
        ("rank", np.int64),
        ("comes_back", bool),
        ("placeholder", bool),
        ("shield", np.int16),
        ("min_run_time", float),
        ("pdb", np.int64),
        ("movable", np.int8),
        ("max_grace", float),
        ("ignore_pdbs", bool),
    ],
    align=True,
)


class VictimInfo(NamedTuple):
    rank: int  # the higher of its priority and its replacement's
    comes_back: bool
    placeholder: bool
    shield: (
        Reason | None
    )  # what keeps it from any preemptor, for as long as it and the policies stay the same
    shielded_by: tuple[str, ...]  # the namespace, class or policies to name for that
    pdbs: tuple[str, ...]
    terms: Terms


def victim_info(cluster: Cluster, template: Template) -> VictimInfo:
    terms = terms_of(cluster, template)
    placeholder = template.lifecycle.pause_only or terms.placeholder
    shield, names = _shield(cluster, template, terms)
    has_class = (
        template.class_was_defaulted or not template.class_name or template.class_name in cluster.classes
    )
    return VictimInfo(
        rank=max(template.priority, replacement_priority(cluster, template)),
        comes_back=bool(template.owner_kind) and has_class and not enforced(pod_breaches(cluster, template)),
        placeholder=placeholder,
        shield=shield,
        shielded_by=names,
        pdbs=cluster.pdb_index.keys_over(template),
        terms=terms,
    )


def _shield(cluster: Cluster, template: Template, terms: Terms) -> tuple[Reason | None, tuple[str, ...]]:
    """Of several, the one that is hardest to lift."""
    ours = template.namespace == cluster.home and template.labels.get(NAME_LABEL) == NAME
    system = (
        template.class_name.startswith("system-")
        or template.owner_kind == "Node"
        or (template.namespace == "kube-system" and not template.lifecycle.pause_only)
    )
    if ours or system:
        return Reason.SystemPod, (template.namespace,)
    if terms.unreadable:
        return Reason.UnreadablePolicy, terms.unreadable
    if terms.protected:
        return Reason.Protected, terms.protected
    if terms.observed:
        return Reason.Observed, terms.observed
    return None, ()


class VictimInfos:
    """The `VictimInfo` of every template in use, and its parts as arrays."""

    def __init__(self, draft: Draft) -> None:
        cluster, templates = draft.cluster, draft.templates
        self._draft, self._running = draft, draft.running
        parts = templates.column(
            "victim info",
            once_per_equivalence_class(cluster, lambda each: _parts(victim_info(cluster, each))),
            _PARTS,
        )
        self._all = parts["all"]
        self.priority: Ints = templates.column(
            "priority", lambda each: each.priority, np.int64, intrinsic=True
        )
        self.own_rank: Ints = parts["rank"]
        self.comes_back: Mask = parts["comes_back"]
        self.placeholder: Mask = parts["placeholder"]
        self._shield: Ints = parts["shield"]
        self.protected: Mask = self._shield == _REASONS.index(Reason.Protected)
        self.min_run_time: Floats = parts["min_run_time"]
        self.covering_pdb: Ints = parts["pdb"]
        self.ignores_pdbs: Mask = parts["ignore_pdbs"] & cluster.may_delete_pods
        self.pdb: Ints = self.covering_pdb * ~self.ignores_pdbs  # the one that shields it
        graces = templates.column("grace", lambda each: each.lifecycle.grace, float, intrinsic=True)
        self.grace: Floats = np.minimum(graces, parts["max_grace"])
        self.movable: Ints = parts["movable"]  # what the policies say: 1 for true, -1 for false, 0 if nothing

    @cached_property
    def rank(self) -> Ints:
        """What the search goes by. It may be above the preemptor's priority, which shields nothing."""
        daemons = self._draft.templates.column(
            "of a DaemonSet", lambda each: each.owner_kind == "DaemonSet", intrinsic=True
        )
        return np.where(daemons & ~self.placeholder, DAEMON_RANK, self._rank_with_group())

    def _rank_with_group(self) -> Ints:
        """A pod whose loss can stop a group ranks with its highest member, running or Pending."""
        templates, numbers = self._draft.templates, self._draft.templates.units.numbers
        if not numbers:
            return self.own_rank
        highest = np.full(len(templates.units), self.own_rank.min())
        used = np.flatnonzero(templates.pods)
        traits = unit_traits(self._draft)
        for name in ("group", "outer_group"):
            np.maximum.at(highest, traits[name][used], self.own_rank[used])
        for template in self._draft.cluster.pending:
            if group := template.lifecycle.group:
                for number in (numbers.get(group.key, 0), numbers.get(group.part_of, 0)):
                    highest[number] = max(int(highest[number]), template.priority)
        return np.where(traits["stops_group"], highest[traits["group"]], self.own_rank)

    def shields(self) -> Iterator[tuple[Reason, Mask]]:
        """Each `VictimInfo.shield` that occurs, in the order of `Reason`, and the templates that have it."""
        for place in np.flatnonzero(np.bincount(self._shield)).tolist():
            if reason := _REASONS[place]:
                yield reason, self._shield == place

    def rank_at(self, row: int) -> int:
        return int(self.rank[self._running.template[row]])

    def of(self, template: Template) -> VictimInfo:
        info: VictimInfo = self._all[self._running.templates.slots[template]]
        return info

    def at(self, row: int) -> VictimInfo:
        info: VictimInfo = self._all[self._running.template[row]]
        return info


def victim_infos(draft: Draft) -> VictimInfos:
    return draft.memo("victim infos", lambda: VictimInfos(draft.weak))


def _parts(info: VictimInfo) -> tuple[object, ...]:
    pdbs, shield = info.pdbs, _REASONS.index(info.shield)
    pdb = SEVERAL_PDBS if len(pdbs) > 1 else hash(pdbs[0]) if pdbs else 0
    movable = {True: 1, False: -1, None: 0}[info.terms.movable]
    terms = info.terms
    by_policy = movable, terms.max_grace, terms.ignore_pdbs
    return info, info.rank, info.comes_back, info.placeholder, shield, terms.min_run_time, pdb, *by_policy
