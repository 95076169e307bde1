"""How many more evictions the budgets and PDBs allow in a draft."""

from priority_operator.planner.draft import Draft
from priority_operator.planner.shields.victim_info import VictimInfo, victim_infos
from priority_operator.policy.budgets import Budgets, Limit
from priority_operator.policy.ledger import Spend


def budgets(draft: Draft) -> Budgets:
    return draft.memo("budgets", lambda: Budgets(draft.cluster, draft.now, draft.observing))


def budget_left(draft: Draft, limit: Limit, priority: int, namespace: str | None = None) -> int:
    """The evictions that a budget allows after the draft's plans. Only the default one is per namespace."""
    return budgets(draft).left(limit, priority, _unrecorded(draft, limit), namespace)


def budget_returns_at(draft: Draft, limit: Limit, priority: int, namespace: str) -> float:
    """When it next allows an eviction; 0 if that is not known."""
    return budgets(draft).returns_at(limit, priority, _unrecorded(draft, limit), namespace)


def _unrecorded(draft: Draft, limit: Limit) -> list[Spend]:
    """Only a hard budget counts the plan that is being made: the default one never stops a plan halfway."""
    records = draft.cluster.ledger.records
    parts = [each for plan in draft.plans if plan.record not in records for each in plan.assignments]
    charged: dict[tuple[int, str], list[tuple[str, ...]]] = {}
    for each in parts + draft.unfinished if limit.hard else parts:
        policies = (victim.policies for victim in each.victims if not victim.placeholder)
        charged.setdefault((each.pod.priority, each.pod.namespace), []).extend(policies)
    return [
        Spend.of(draft.now, False, priority, each, namespace)
        for (priority, namespace), each in charged.items()
    ]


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
