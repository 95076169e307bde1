"""PodDisruptionBudgets, counted as the Eviction API counts them."""

from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Pod
from priority_operator.planner.draft import Draft
from priority_operator.planner.victim_info import victim_infos


def spends_disruption(pod: Pod, pdb: DisruptionBudget) -> bool:
    return pod.phase != "Pending" and (pod.ready or not pdb.frees_unready)


def charged_pdb(draft: Draft, row: int) -> str:
    """The PDB of which evicting this pod would use up a disruption, if any."""
    keys = victim_infos(draft).at(row).pdbs
    return keys[0] if keys and spends_disruption(draft.running.pod(row), draft.cluster.pdbs[keys[0]]) else ""


def disruptions_left(draft: Draft, key: str) -> int:
    return draft.cluster.pdbs[key].allowed - draft.pdb_spent[key]
