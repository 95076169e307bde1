"""A pod's place among the pods that it works with, read from its marks by the table of frameworks."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import msgspec

from priority_operator.model.frameworks import (
    FRAMEWORKS,
    GROUP_LABEL,
    GROUP_MIN,
    GROUP_SIZE,
    Annotation,
    AnyOf,
    Framework,
    Label,
    Mark,
    Owner,
    Variable,
)
from priority_operator.model.jobs import Job
from priority_operator.model.names import shortened
from priority_operator.model.wire import Labels

if TYPE_CHECKING:
    from priority_operator.model.lifecycle import Lifecycle

__all__ = [
    "GROUP_LABEL",
    "GROUP_MIN",
    "GROUP_SIZE",
    "SIZE_LIMIT",
    "Group",
    "MarkedPod",
    "domain_size",
    "gang_size",
]

SIZE_LIMIT = 2500  # pods in a gang that we plan for: one on every second node of the largest cluster
# Volcano makes a PodGroup of this name for any pod that has none, a Deployment's for instance.
_AUTOMATIC = re.compile(r"podgroup-[0-9a-f-]{36}")
_COUNT = re.compile(r"\s*([0-9]{1,9})(:[0-9]+)?\s*")  # of a range such as "2:5", the lower end
_FAILS_OWNER = tuple(mark for row in FRAMEWORKS for mark in row.fails_owner)
_NAME_KEYS = [(row, [mark.key for mark in row.name]) for row in FRAMEWORKS]


class Group(msgspec.Struct, frozen=True, gc=False):
    """The loss of a gang's member or of a leader stops the whole group. A follower's loss is its own."""

    key: str  # "namespace/Kind/name"
    role: Literal["member", "leader", "follower"] = "member"
    part_of: str = ""  # the key of another group, whose leader this gang follows

    size: int = 0  # 0 where no annotation gives it; see `gang_size`
    sized_by_job: bool = False
    released_whole: bool = False  # none is ungated before all exist, so absent members have finished
    minimum: int = 0  # an elastic gang runs with this many of the members that have one; 0 if all are needed
    quorum: int = 0  # the scheduler itself binds none before this many can run

    essential: bool = False  # not even an elastic gang runs without it
    goes_first: bool = False  # the others may be made only once it runs
    exclusive_topology: str = ""  # the node label of the domain that it and those others must share
    malformed: tuple[str, ...] = ()  # annotations that should hold a number, and do not

    @property
    def leader_key(self) -> str:
        """The key of the group whose leader this pod is, or follows."""
        return self.part_of if self.role == "member" else self.key

    @property
    def optional(self) -> bool:
        """Whether the gang runs without this member, as long as it keeps its minimum."""
        return self.minimum > 0 and not self.essential


def gang_size(jobs: Mapping[str, Job], lifecycle: Lifecycle) -> int:
    """How many pods the gang is to have now; 0 where that is not known."""
    gang = lifecycle.gang
    if not gang:
        return 0
    return _pods_of_job(jobs, lifecycle) if gang.sized_by_job else gang.size


def domain_size(jobs: Mapping[str, Job], lifecycle: Lifecycle) -> int:
    """How many pods share one exclusive domain. Each Job of a JobSet has a domain of its own."""
    return _pods_of_job(jobs, lifecycle) or gang_size(jobs, lifecycle)


def _pods_of_job(jobs: Mapping[str, Job], lifecycle: Lifecycle) -> int:
    job = jobs.get(lifecycle.job.replace("/Job/", "/", 1))
    return job.pods if job else 0


class MarkedPod:
    """All that the table may look at in one pod, and the rows that apply to it."""

    def __init__(
        self, namespace: str, owner: str, labels: Labels, annotations: Labels, variables: Labels
    ) -> None:
        self._namespace = namespace
        owner_kind, _, owner_name = owner.partition("/")
        self._values: dict[type[Mark], Labels] = {
            Label: labels,
            Annotation: annotations,
            Variable: variables,
            Owner: {owner_kind: owner_name},
        }
        self._opted_out = labels.get(GROUP_LABEL) == "none"
        # Each pod of a StatefulSet or an indexed Job comes here, so most rows are ruled out at a glance.
        keys = {*labels, *annotations, owner_kind}
        self._rows = [row for row, names in _NAME_KEYS if not keys.isdisjoint(names) and self._applies(row)]

    def fails_owner(self) -> bool:
        return bool(self._read(_FAILS_OWNER))

    def group(self) -> Group | None:
        rows = self._rows
        if not rows or self._opted_out:
            return None
        first = rows[0]
        key = self._key(first)
        if first.leader:
            return Group(key, "leader" if self._read(first.leader) else "follower")
        # Our own annotations come first, so that users can correct what a framework shows.
        sizes = (Annotation(GROUP_SIZE), *first.size)
        minimums = (Annotation(GROUP_MIN), *(mark for row in rows for mark in row.minimum))
        size = self._count(sizes)
        return Group(
            key,
            part_of=next((self._key(row) for row in rows if row.kind == first.inside), ""),
            size=size,
            sized_by_job=not size and bool(self._read(first.sized_by_job)),
            released_whole=first.released_whole,
            minimum=self._count(minimums),
            essential=any(self._read(row.essential + row.leader + row.goes_first) for row in rows),
            goes_first=any(self._read(row.goes_first) for row in rows),
            exclusive_topology=shortened(
                self._read(tuple(mark for row in rows for mark in row.exclusive_topology))
            ),
            malformed=tuple(
                mark.key
                for mark in sizes + minimums
                if isinstance(mark, Annotation) and self._read((mark,)) and not self._count((mark,))
            ),
        )

    def _applies(self, row: Framework) -> bool:
        name = self._read(row.name)
        if not name or _AUTOMATIC.fullmatch(name) or self._read(row.unless):
            return False
        return all(self._read((mark,)) for mark in row.needs)

    def _key(self, row: Framework) -> str:
        return f"{self._namespace}/{row.kind}/{shortened(self._read(row.name))}"

    def _read(self, marks: AnyOf) -> str:
        """The text of the first of these marks that the pod has."""
        for mark in marks:
            text = self._values[type(mark)].get(mark.key)
            if text and (mark.value in text if isinstance(mark, Variable) else mark.value in ("", text)):
                return text
        return ""

    def _count(self, marks: AnyOf) -> int:
        """The first positive number among these marks, or 0."""
        matches = (_COUNT.fullmatch(self._read((mark,))) for mark in marks)
        return next(filter(None, (int(match[1]) for match in matches if match)), 0)
