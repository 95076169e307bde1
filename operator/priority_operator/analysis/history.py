"""Selects Preemption records and adds them up."""

from collections import defaultdict
from collections.abc import Callable, Iterable

import msgspec

from priority_operator.policy.record import PodRecord, Preemption, VictimRecord

GROUPINGS: dict[str, Callable[[Preemption, VictimRecord], str]] = {
    "none": lambda record, victim: "",
    "namespace": lambda record, victim: victim.namespace,
    "workload": lambda record, victim: f"{victim.namespace}/{victim.owner}",
    "day": lambda record, victim: record.spec.planned_at.date().isoformat(),
}


class Total(msgspec.Struct, rename="camel"):
    group: str
    by: str
    preemptions: int
    victims: int
    lost_work: float
    pdbs_broken: int


def actor(record: Preemption) -> str:
    return "Observed" if record.observed else record.spec.by


def select(records: Iterable[Preemption], namespace: str, workload: str, since: float) -> list[Preemption]:
    """Those with a matching preemptor or victim, oldest first."""

    def matches(pod: PodRecord) -> bool:
        names = (pod.owner.lower(), pod.owner.lower().partition("/")[2])
        return namespace in ("", pod.namespace) and (not workload or workload.lower() in names)

    chosen = (each for each in records if any(map(matches, (each.spec.preemptor, *each.spec.victims))))
    return sorted((each for each in chosen if each.time >= since), key=lambda each: each.spec.planned_at)


def totals(records: Iterable[Preemption], grouping: str) -> list[Total]:
    """Groups are the victims' namespaces, workloads or days."""
    groups: defaultdict[tuple[str, str], list[tuple[str, VictimRecord]]] = defaultdict(list)
    for record in records:
        for victim in record.casualties:
            groups[GROUPINGS[grouping](record, victim), actor(record)].append((record.name, victim))
    return [
        Total(
            group,
            by,
            preemptions=len({name for name, _ in members}),
            victims=len(members),
            lost_work=round(sum(victim.lost_work for _, victim in members), 6),
            pdbs_broken=len({(name, each.namespace, each.pdb) for name, each in members if each.broke_pdb}),
        )
        for (group, by), members in sorted(groups.items())
    ]
