"""PodDisruptionBudgets, counted as the Eviction API counts them."""

from collections import Counter
from collections.abc import Iterable, Mapping

from priority_operator.model.objects import DisruptionBudget
from priority_operator.model.pods import Pod


class PdbCount:
    """What each PDB still allows, after the disruptions that its status does not show yet."""

    def __init__(self, pdbs: Mapping[str, DisruptionBudget]) -> None:
        self._pdbs = pdbs
        self.spent: Counter[str] = Counter()

    def left(self, key: str) -> int:
        return self._pdbs[key].allowed - self.spent[key]

    def charged(self, pod: Pod, keys: Iterable[str]) -> list[str]:
        """Of these PDBs over a pod, those that its eviction would count against."""
        return [
            key
            for key in keys
            if (pdb := self._pdbs.get(key))
            and pod.phase != "Pending"
            and (pod.ready or not pdb.frees_unready)
        ]

    def take(self, pod: Pod, keys: Iterable[str], count: int = 1) -> list[str]:
        """Counts a pod's eviction, and returns the PDBs that it breaks. A count of -1 takes that back."""
        charged = [
            key for key in self.charged(pod, keys) if pod.name not in self._pdbs[key].status.disrupted_pods
        ]
        for key in charged:
            self.spent[key] += count
        return [key for key in charged if self.left(key) < 0]

    def follow(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> None:
        """When a PDB's status shows fewer healthy pods, as many evictions no longer need counting here."""
        if old and (unseen := self.spent.pop(old.key, 0)) and new:
            self.spent += {old.key: unseen - max(0, old.status.current_healthy - new.status.current_healthy)}
