"""What the planner is asked and answers: a demand, and a plan or a refusal."""

import msgspec
from msgspec.structs import force_setattr

from priority_operator.model.pods import Pod
from priority_operator.planner.reasons import Obstacle, Reason

# A terminating pod that is due within this many seconds always counts as gone. That is twice the default
# grace period, so no pod is evicted merely to gain a few seconds on an ordinary shutdown.
SOON = 60.0


class Demand(msgspec.Struct, frozen=True):
    """Pods that get room together or not at all: one pod, or Pending members of a group."""

    pods: tuple[Pod, ...]  # the first is the one that was asked for
    # Of an elastic gang: the UIDs of the pods that may go without room, and how many of them may.
    optional: frozenset[str] = frozenset()
    may_leave_out: int = 0
    # Pending pods of the group that must be able to run too, though this plan evicts nothing for them.
    companions: tuple[Pod, ...] = ()
    lone: bool = False  # one pod, whose room is all that matters


class Victim(msgspec.Struct, frozen=True):
    pod: Pod
    lost_work: float = 0
    moves_to: str = ""  # another node on which its replacement fits at once
    pdb: str = ""
    policies: tuple[str, ...] = ()
    broke_pdb: bool = False
    placeholder: bool = False
    job: str = ""  # "Kind/name" of the group or Job that stops with it
    fails_job: bool = False


class Assignment(msgspec.Struct, frozen=True):
    """One preemptor's node, and the pods there that go for it."""

    pod: Pod
    node: str
    victims: tuple[Victim, ...] = ()


class Plan(msgspec.Struct, frozen=True):
    assignments: tuple[Assignment, ...]
    why: str = ""
    fits_now: bool = False  # nothing has to leave first, so there is nothing to hold the room against
    max_wait: float = SOON  # it counts on the pods that leave within this many seconds, and on its victims
    instead_of: Reason | None = None  # if it waits long for terminating pods: what shields faster victims
    serves_rivals: bool = False  # higher pods that never preempt may take its room; more can be made
    record: str = ""  # the name of its first Preemption, once it has one

    def __post_init__(self) -> None:
        graces = (victim.pod.template.lifecycle.grace for victim in self.victims)
        force_setattr(self, "max_wait", max((self.max_wait, *graces)))

    @property
    def pods(self) -> tuple[Pod, ...]:
        return tuple(each.pod for each in self.assignments)

    @property
    def pod(self) -> Pod:
        return self.assignments[0].pod

    @property
    def node(self) -> str:
        return self.assignments[0].node

    @property
    def priority(self) -> int:
        return min(each.pod.priority for each in self.assignments)

    @property
    def victims(self) -> list[Victim]:
        return [victim for each in self.assignments for victim in each.victims]

    @property
    def lost_work(self) -> float:
        return sum(victim.lost_work for victim in self.victims)


class Refusal(msgspec.Struct, frozen=True):
    obstacles: tuple[Obstacle, ...]  # the one most likely to pass comes first
    pdbs_alone: bool = False  # a policy lets the pod past PDBs in time, and nothing else is in the way
    pods: tuple[Pod, ...] = ()  # all the pods that it is for; may be empty if that is only the one asked for

    @property
    def reason(self) -> Reason:
        return self.obstacles[0].reason if self.obstacles else Reason.NoNodes

    def names(self, *reasons: Reason) -> bool:
        return any(each.reason in reasons for each in self.obstacles)

    @property
    def until(self) -> float:
        """The first moment at which time alone may change the answer; 0 if it never will."""
        return min((each.until for each in self.obstacles if each.until), default=0)

    @property
    def verdict(self) -> str:
        unsure = self.names(Reason.DeviceNotModelled, Reason.SelectorFails, Reason.SelectorsPending)
        hopeless = not unsure and all(each.nodes and not each.shield for each in self.obstacles)
        return "No eviction could help" if hopeless else "Nothing is evicted"

    def describe(self, with_names: bool = False) -> str:
        details = "; ".join(each.describe(with_names) for each in self.obstacles) or Reason.NoNodes.value
        return f"{self.verdict}: {details}."


def refuse(reason: Reason, detail: str = "", names: tuple[str, ...] = (), until: float = 0) -> Refusal:
    return Refusal((Obstacle(reason, detail, names=names, until=until),))
