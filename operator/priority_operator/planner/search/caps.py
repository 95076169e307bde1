"""The PDBs, budgets and needed pods that limit how many victims one node can give."""

from typing import NamedTuple

from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.search.obstacles import DeadEnd
from priority_operator.planner.search.options import Option
from priority_operator.planner.search.scope import Scope
from priority_operator.planner.shields.allowance import (
    budget_left,
    budget_name,
    budgets,
    counts_against,
    limits_for,
    shielding_pdbs,
)
from priority_operator.planner.shields.victim_info import victim_infos
from priority_operator.policy.budgets import Limit


class HardBudget(NamedTuple):
    limit: Limit
    left: int
    returns_at: float


def hard_budgets(draft: Draft, template: Template, scope: Scope) -> list[HardBudget]:
    """The budgets that one plan may not exceed. They are the same on every node."""
    priority = template.priority

    def left(limit: Limit) -> int:
        if not scope.fresh_budgets:
            return budget_left(draft, limit, priority)
        taken = (
            victim_infos(draft).of(each.pod.template) for part in draft.unfinished for each in part.victims
        )
        return limit.max_evictions - sum(counts_against(limit, each) for each in taken)

    return [
        HardBudget(limit, left(limit), budgets(draft).returns_at(limit, priority))
        for limit in limits_for(draft, template)
        if limit.hard
    ]


class Caps:
    """A cap is known by what a refusal would say of it, and by how many evictions it allows."""

    def __init__(
        self, draft: Draft, hard: list[HardBudget], fit: Fit, slot: int, candidates: int, scope: Scope
    ) -> None:
        self._draft, self._fit, self._slot = draft, fit, slot
        self._pdbs_hold = bool(draft.cluster.pdbs) and not scope.breaks_pdbs
        self._budgets = [each for each in hard if each.left < candidates]
        self._indexes: dict[tuple[DeadEnd, int], int] = {}
        self.room: list[int] = []

    def of(self, row: int, needs_pdb: bool = True) -> tuple[int, ...]:
        """The indexes in `room` that this pod's eviction draws on."""
        draft, caps = self._draft, []
        if not (self._pdbs_hold or self._budgets or self._fit.needed_pods):
            return ()
        for pdb in shielding_pdbs(draft, row) if self._pdbs_hold and needs_pdb else ():
            caps.append((DeadEnd(Reason.PDB, (pdb,)), draft.pdbs.left(pdb)))
        for limit, left, returns_at in self._budgets:
            if counts_against(limit, victim_infos(draft).at(row)):
                caps.append((DeadEnd(Reason.Budget, (budget_name(limit),), returns_at), left))
        for needed in self._fit.needed_pods:
            if needed.templates[draft.running.template[row]]:
                caps.append((DeadEnd(Reason.NeededByAffinity), int(needed.spare[self._slot])))
        for cap in caps:
            if cap not in self._indexes:
                self._indexes[cap] = len(self.room)
                self.room.append(cap[1])
        return tuple(self._indexes[cap] for cap in caps)

    def tightest(self, options: list[Option]) -> DeadEnd:
        """The cap that these options exceed the most."""

        def overdraft(cap: tuple[DeadEnd, int]) -> int:
            return sum(self._indexes[cap] in each.caps for each in options) - cap[1]

        return max(self._indexes, key=overdraft, default=(DeadEnd(Reason.Insufficient), 0))[0]
