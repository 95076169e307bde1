"""What `lint` and `audit` report."""

import msgspec

# The ids are stable: CI configurations refer to them.
RULES = {
    "unreadable-file": "The file is not YAML or JSON that kubectl can read, or is past a limit.",
    "repeated-key": "A key is set twice, as after a missing `---`, so kubectl drops the first.",
    "unknown-field": "A key is misspelt or does not exist.",
    "misplaced-field": "A key is at the wrong level, where it is refused or has no effect.",
    "invalid-value": "A value has the wrong type, spelling or range.",
    "value-too-high": "A user class is above 1000000000.",
    "reserved-name": "A user class has the system- prefix.",
    "second-default": "More than one class is the global default.",
    "conflicting-class": "One class is defined twice, differently.",
    "immutable-field": "A class's value or preemptionPolicy differs from the cluster's.",
    "managed-not-never": "A class is annotated as managed, but its preemptionPolicy is not Never.",
    "unknown-class": "A workload or policy names a class that does not exist.",
    "class-mismatch": "A pod sets another priority or preemptionPolicy than its class, and is refused.",
    "invalid-policy": "A PriorityPolicy or EvictionPolicy is not valid.",
    "policy-breach": "A workload's class breaks a PriorityPolicy.",
    "policy-not-enforced": "A PriorityPolicy is not in force as it is written.",
    "admission-part-missing": "A webhook or admission policy of the operator's is missing or broken.",
    "priority-drift": "Pods run with another number than their replacements would get.",
    "system-class": "A system class is used outside the system namespaces.",
    "no-operator": "A class is managed, but no operator runs, so nobody preempts for it.",
    "unfinished-move": "A pod is detached, or holds a place, for a move that no running operator's plan has.",
    "unknown-scheduler": "Managed pods name a scheduler that the operator does not act for.",
    "unmodelled-devices": "Managed pods claim devices for which the operator cannot make room.",
    "unlimited-class": "A tenant may use a class that displaces others' pods, with no ResourceQuota.",
    "pdb-overlap": "Pods are under several PodDisruptionBudgets, so no eviction of them can succeed.",
    "pdb-never-allows": "A PodDisruptionBudget allows no eviction even when all its pods are healthy.",
    "pdb-exposed": "Stock preemption could delete pods that a PodDisruptionBudget covers.",
}


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    rule: str
    message: str
    fix: str
    file: str = ""
    line: int = 0
    namespace: str = ""
    object: str = ""

    @property
    def place(self) -> str:
        return (
            self.object
            if self.object.startswith("Namespace/")
            else f"{self.namespace}/{self.object}".lstrip("/")
        )


def by_fix(findings: list[Finding]) -> dict[tuple[str, str], list[Finding]]:
    """Those of one rule that have one fix."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for each in findings:
        groups.setdefault((each.rule, each.fix), []).append(each)
    return groups
