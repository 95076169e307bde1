"""Selects Preemption records and adds them up."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import msgspec

from priority_operator.policy.record import PodRecord, Preemption, VictimRecord


class Loss(NamedTuple):
    record: Preemption
    victim: VictimRecord


def workload_of(pod: PodRecord) -> str:
    return f"{pod.namespace}/{pod.owner or f'Pod/{pod.name}'}"


GROUPINGS: dict[str, Callable[[Loss], str]] = {
    "none": lambda loss: "",
    "namespace": lambda loss: loss.victim.namespace,
    "workload": lambda loss: workload_of(loss.victim),
    "preemptor": lambda loss: workload_of(loss.record.spec.preemptor),
    "day": lambda loss: loss.record.spec.planned_at.date().isoformat(),
}


class Total(msgspec.Struct, rename="camel"):
    group: str
    by: str
    preemptions: int
    victims: int  # evicted, and not moved
    lost_work: float  # also of the moved pods that were evicted first
    pdbs_broken: int
    moved: int


class Query(NamedTuple):
    namespace: str = ""
    workload: str = ""
    since: float = 0
    until: float = math.inf

    def select(self, records: Iterable[Preemption]) -> list[Preemption]:
        """Those with a matching preemptor or victim, oldest first."""
        chosen = (
            each
            for each in records
            if self.since <= each.time <= self.until
            if any(map(self._matches, (each.spec.preemptor, *each.spec.victims)))
        )
        return sorted(chosen, key=lambda each: each.spec.planned_at)

    def losses(self, records: Iterable[Preemption]) -> list[Loss]:
        """Only the namespace's own victims count. A workload answers for the victims that it caused, too."""
        return [
            Loss(record, victim)
            for record in records
            for victim in record.casualties
            if self.namespace in ("", victim.namespace)
            if self._matches(victim) or self._matches(record.spec.preemptor)
        ]

    def caused_elsewhere(self, records: Iterable[Preemption]) -> list[Loss]:
        return [
            Loss(record, victim)
            for record in records
            for victim in record.casualties
            if self._matches(record.spec.preemptor) and self.namespace not in ("", victim.namespace)
        ]

    def made_for(self, records: Iterable[Preemption]) -> list[Preemption]:
        return [each for each in records if self._matches(each.spec.preemptor)]

    def _matches(self, pod: PodRecord) -> bool:
        names = (pod.owner.lower(), pod.owner.lower().partition("/")[2])
        return self.namespace in ("", pod.namespace) and (not self.workload or self.workload.lower() in names)


def actor(record: Preemption) -> str:
    return "Observed" if record.observed else record.spec.by


def real(losses: Iterable[Loss]) -> list[Loss]:
    return [each for each in losses if not each.record.observed]


def evictions(losses: Iterable[Loss]) -> list[Loss]:
    return [each for each in losses if not each.victim.move]


def moves(losses: Iterable[Loss]) -> list[Loss]:
    return [each for each in losses if each.victim.move]


def failed_jobs(losses: Iterable[Loss]) -> list[str]:
    return sorted(
        {f"{each.namespace}/{each.job or each.owner}" for _, each in real(losses) if each.fails_job}
    )


def stopped_groups(losses: list[Loss]) -> list[str]:
    stopped = {f"{each.namespace}/{each.job}" for _, each in real(losses) if each.job}
    return sorted(stopped - set(failed_jobs(losses)))


def short_lived(losses: Iterable[Loss]) -> list[Loss]:
    """Those for a pod that was gone within minutes, or whose rollout gave the room back as soon."""
    return [each for each in real(losses) if each.record.status.room_needed_until]


def in_vain(losses: list[Loss]) -> list[Loss]:
    """Those for a pod that was never bound. One that lost a node may have got another."""
    bound = {each.record.spec.preemptor.uid for each in losses if each.record.bound}
    unused = (each for each in losses if each.record.finished and each.record.room_unused)
    return [each for each in unused if each.record.spec.preemptor.uid not in bound]


def grouped(losses: Iterable[Loss], *groupings: str) -> dict[tuple[str, ...], list[Loss]]:
    groups: defaultdict[tuple[str, ...], list[Loss]] = defaultdict(list)
    for loss in losses:
        groups[tuple(GROUPINGS[each](loss) for each in groupings)].append(loss)
    return dict(sorted(groups.items()))


def total(losses: list[Loss], group: str = "", by: str = "") -> Total:
    return Total(
        group,
        by,
        preemptions=len({record.spec.plan or record.name for record, _ in losses}),
        victims=len(evictions(losses)),
        moved=len(moves(losses)),
        lost_work=round(sum(victim.lost_work for _, victim in losses), 6),
        pdbs_broken=len({(each.namespace, each.pdb) for _, each in losses if each.broke_pdb}),
    )


def totals(losses: Iterable[Loss], grouping: str) -> list[Total]:
    return [
        total([each for each in members if actor(each.record) == by], group, by)
        for (group,), members in grouped(losses, grouping).items()
        for by in sorted({actor(each.record) for each in members})
    ]
