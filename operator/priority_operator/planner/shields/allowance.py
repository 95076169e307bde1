"""How many more evictions the budgets and PDBs allow in a draft."""

from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.shields.victim_info import VictimInfo, victim_infos
from priority_operator.policy.budgets import Budgets, Limit
from priority_operator.policy.ledger import Spend
from priority_operator.policy.terms import terms_of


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
        if limit.scope != "preemptors" or limit.policy in _budgets_for(draft, each.pod.template):
            policies = (victim.policies for victim in each.victims if not victim.placeholder)
            charged.setdefault((each.pod.priority, each.pod.namespace), []).extend(policies)
    return [
        Spend.of(draft.now, False, priority, each, namespace)._replace(preemptor_budgets=(limit.policy,))
        for (priority, namespace), each in charged.items()
    ]


def limits_for(draft: Draft, *preemptors: Template) -> list[Limit]:
    """The budgets that bind a plan for these pods."""
    return [
        limit
        for limit in budgets(draft).limits
        if limit.scope != "preemptors"
        or any(limit.policy in _budgets_for(draft, each) for each in preemptors)
    ]


def _budgets_for(draft: Draft, preemptor: Template) -> tuple[str, ...]:
    return draft.memo(("budgets for", preemptor), lambda: terms_of(draft.cluster, preemptor).budgets_for_it)


def counts_against(limit: Limit, info: VictimInfo) -> bool:
    return not info.placeholder and (limit.scope != "pods" or limit.policy in info.terms.policies)


def budget_name(limit: Limit) -> str:
    return limit.policy or "the default budget"


def charged_pdb(draft: Draft, row: int) -> str:
    """The PDB of which evicting this pod would use up a disruption, if any."""
    keys = victim_infos(draft).at(row).pdbs
    if not keys or draft.running.starting[row]:
        return ""
    # A pod may be under hundreds, so stop at the first.
    return next((key for key in keys if draft.pdbs.charged(draft.running.pod(row), (key,))), "")


def shielding_pdbs(draft: Draft, row: int) -> list[str]:
    """The PDBs that must each have a disruption left for this pod."""
    info = victim_infos(draft)
    if not info.pdb[draft.running.template[row]]:
        return []
    keys = info.at(row).pdbs
    return draft.pdbs.charged(draft.running.pod(row), keys)


def is_past_pdb(draft: Draft, row: int) -> bool:
    """Whether its loss would break a PDB."""
    pod, keys = draft.running.pod(row), victim_infos(draft).at(row).pdbs
    if keys[1:] and draft.cluster.pdb_index.too_many_over(pod.template):
        return not draft.running.starting[row]
    return any(draft.pdbs.left(key) <= 0 for key in draft.pdbs.charged(pod, keys))
