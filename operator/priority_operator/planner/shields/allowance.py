"""How many more evictions the budgets and PDBs allow in a draft."""

from priority_operator.planner.draft import Draft
from priority_operator.planner.plan import Assignment
from priority_operator.planner.shields.victim_info import VictimInfo, victim_infos
from priority_operator.policy.budgets import Budgets, Limit
from priority_operator.policy.ledger import Spend


def budgets(draft: Draft) -> Budgets:
    return draft.memo("budgets", lambda: Budgets(draft.cluster, draft.now, draft.observing))


def budget_left(draft: Draft, limit: Limit, priority: int) -> int:
    """The evictions that a budget still allows after the draft's plans.

    Only a hard budget counts the plan that is being made: the default one never stops a plan halfway.
    """

    def spends(parts: list[Assignment]) -> list[Spend]:
        by_priority: dict[int, list[tuple[str, ...]]] = {}
        for each in parts:
            charged = (victim.policies for victim in each.victims if not victim.placeholder)
            by_priority.setdefault(each.pod.priority, []).extend(charged)
        return [Spend.of(draft.now, False, *each) for each in by_priority.items()]

    records = draft.cluster.ledger.records
    parts = [each for plan in draft.plans if plan.record not in records for each in plan.assignments]
    return budgets(draft).left(limit, priority, spends(parts + draft.unfinished if limit.hard else parts))


def counts_against(limit: Limit, info: VictimInfo) -> bool:
    return not info.placeholder and (limit.cluster_wide or limit.policy in info.terms.policies)


def budget_name(limit: Limit) -> str:
    return limit.policy or "the default budget"


def charged_pdb(draft: Draft, row: int) -> str:
    """The PDB of which evicting this pod would use up a disruption, if any."""
    keys = victim_infos(draft).at(row).pdbs
    if not keys or draft.running.starting[row]:
        return ""
    # A pod may be under hundreds, so stop at the first.
    return next((key for key in keys if draft.pdbs.charged(draft.running.pod(row), (key,))), "")


def is_past_pdb(draft: Draft, row: int) -> bool:
    """Whether the Eviction API would refuse this pod: its PDB is used up, or it has several."""
    if len(victim_infos(draft).at(row).pdbs) > 1:
        return not draft.running.starting[row]
    pdb = charged_pdb(draft, row)
    return bool(pdb) and draft.pdbs.left(pdb) <= 0
