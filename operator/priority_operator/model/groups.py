"""A pod's place among the pods that it works with, read from its marks by the table of frameworks."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import msgspec

from priority_operator.model.frameworks import (
    FRAMEWORKS,
    MARKS,
    OPTED_OUT,
    OWN_MINIMUM,
    OWN_SIZE,
    Annotation,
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

GROUP_LABEL, GROUP_SIZE, GROUP_MIN = OPTED_OUT.key, OWN_SIZE.key, OWN_MINIMUM.key
SIZE_LIMIT = 2500  # pods in a gang that we plan for: one on every second node of the largest cluster
# Volcano makes a PodGroup of this name for any pod that has none, a Deployment's for instance.
_AUTOMATIC = re.compile(r"podgroup-[0-9a-f-]{36}")
_COUNT = re.compile(r"\s*([0-9]{1,9})(:[0-9]+)?\s*")  # of a range such as "2:5", the lower end
_FAILS_OWNER = frozenset(mark for row in FRAMEWORKS for mark in row.fails_owner)
_MARKS_BY_KEY = {key: [mark for mark in MARKS if mark.key == key] for key in {mark.key for mark in MARKS}}
# Each pod of a StatefulSet or an indexed Job is read anew, but most carry the same marks as the one before.
_REMEMBERED_GROUPS = 256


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


type Found = tuple[tuple[Mark, str], ...]  # the marks that a pod carries, each with its text


def find_marks(owner: str, labels: Labels, annotations: Labels, variables: Labels) -> Found:
    owner_kind, _, owner_name = owner.partition("/")
    places = (
        (Label, labels),
        (Annotation, annotations),
        (Variable, variables),
        (Owner, {owner_kind: owner_name}),
    )
    return tuple(
        [
            (mark, shortened(text))
            for place, values in places
            for key, text in values.items()
            if text and key in _MARKS_BY_KEY
            for mark in _MARKS_BY_KEY[key]
            if type(mark) is place and mark.matches(text)
        ]
    )


def fails_owner(found: Found) -> bool:
    return any(mark in _FAILS_OWNER for mark, _ in found)


@lru_cache(maxsize=_REMEMBERED_GROUPS)
def group_of(namespace: str, found: Found) -> Group | None:
    texts = _Texts(found)
    rows = [row for row in FRAMEWORKS if texts.fit(row)]
    if not rows or OPTED_OUT in texts:
        return None

    def key_of(row: Framework) -> str:
        return f"{namespace}/{row.kind}/{texts.first(row.name)}"

    row = rows[0]
    if row.leader:
        return Group(key_of(row), "leader" if texts.first(row.leader) else "follower")
    sizes = (OWN_SIZE, *row.size)
    minimums = (OWN_MINIMUM, *(mark for each in rows for mark in each.minimum))
    size = texts.number(sizes)
    return Group(
        key_of(row),
        part_of=next((key_of(each) for each in rows if each.kind == row.inside), ""),
        size=size,
        sized_by_job=not size and bool(texts.first(row.sized_by_job)),
        released_whole=row.released_whole,
        minimum=texts.number(minimums),
        essential=any(texts.first(each.essential + each.leader + each.goes_first) for each in rows),
        goes_first=any(texts.first(each.goes_first) for each in rows),
        exclusive_topology=texts.first(mark for each in rows for mark in each.exclusive_topology),
        malformed=tuple(
            mark.key
            for mark in sizes + minimums
            if isinstance(mark, Annotation) and mark in texts and not texts.number([mark])
        ),
    )


class _Texts(dict[Mark, str]):
    """The text of each mark that one pod carries."""

    def fit(self, row: Framework) -> bool:
        name = self.first(row.name)
        if not name or _AUTOMATIC.fullmatch(name) or self.first(row.unless):
            return False
        return all(mark in self for mark in row.needs)

    def first(self, marks: Iterable[Mark]) -> str:
        return next((self[mark] for mark in marks if mark in self), "")

    def number(self, marks: Iterable[Mark]) -> int:
        """The first positive one among these marks, or 0."""
        matches = (_COUNT.fullmatch(self.get(mark, "")) for mark in marks)
        return next(filter(None, (int(match[1]) for match in matches if match)), 0)
