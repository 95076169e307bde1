"""What the planner is asked and answers: a demand, and a plan or a refusal."""

from collections.abc import Container
from math import inf

import msgspec
from msgspec.structs import force_setattr, replace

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


class Move(msgspec.Struct, frozen=True):
    """Where a victim's replacement will run."""

    node: str
    starts_first: bool  # the victim goes only once its replacement is available
    seconds: float = 0  # expected, until the victim can go
    held: bool = False  # the replacement comes later, so a place holder keeps the room meanwhile
    held_against_equals: bool = True  # and not only against lower pods; see `moves/places.py`
    serves: str = ""  # in a chain, the UID of the victim whose replacement gets this one's room


class Victim(msgspec.Struct, frozen=True):
    pod: Pod
    lost_work: float = 0
    fits_on: str = ""  # another node on which its replacement fits at once
    pdb: str = ""
    policies: tuple[str, ...] = ()
    broke_pdb: bool = False
    placeholder: bool = False
    job: str = ""  # "Kind/name" of the group or Job that stops with it
    fails_job: bool = False
    move: Move | None = None
    max_grace: float = inf  # by a policy
    shared_by_pdbs: tuple[str, ...] = ()  # several PDBs that all allow it, which the Eviction API refuses

    @property
    def grace(self) -> float:
        return min(self.pod.template.lifecycle.grace, self.max_grace)

    @property
    def is_deleted(self) -> bool:
        """And not evicted."""
        return self.broke_pdb or bool(self.shared_by_pdbs)

    @property
    def starts_first(self) -> bool:
        return self.move is not None and self.move.starts_first

    @property
    def serves(self) -> str:
        return self.move.serves if self.move else ""

    @property
    def gone_after(self) -> float:
        """Seconds from the start of its plan."""
        return self.grace + (self.move.seconds if self.move else 0)


class Assignment(msgspec.Struct, frozen=True):
    """One preemptor's node, and the pods that go for it. Only a chain of moves reaches other nodes."""

    pod: Pod
    node: str
    victims: tuple[Victim, ...] = ()

    @property
    def free_after(self) -> float:
        """Seconds. Plain victims go only once every move has succeeded."""
        moves = max((each.move.seconds for each in self.victims if each.move), default=0)
        return max((each.gone_after + (0 if each.move else moves) for each in self.victims), default=0)

    def without(self, uids: Container[str]) -> Assignment:
        """Spares these victims, and the chains that made room for them."""
        dropped: set[str] = set()
        while (
            more := {each.pod.uid for each in self.victims if each.pod.uid in uids or each.serves in dropped}
            - dropped
        ):
            dropped |= more
        return replace(self, victims=tuple(each for each in self.victims if each.pod.uid not in dropped))


class Plan(msgspec.Struct, frozen=True):
    assignments: tuple[Assignment, ...]
    why: str = ""
    fits_now: bool = False  # nothing has to leave first, so there is nothing to hold the room against
    max_wait: float = SOON  # it counts on the pods that leave within this many seconds, and on its victims
    instead_of: Reason | None = None  # if it waits long for terminating pods: what shields faster victims
    serves_rivals: bool = False  # higher pods that never preempt may take its room; more can be made
    record: str = ""  # the name of its first Preemption, once it has one
    moves_within: float = inf  # seconds after which its moves are given up, since evictions would do

    def __post_init__(self) -> None:
        force_setattr(self, "max_wait", max((self.max_wait, *(each.free_after for each in self.assignments))))

    def within(self, seconds: float) -> Plan:
        return replace(self, moves_within=seconds)

    def without(self, uid: str) -> Plan:
        return replace(self, assignments=tuple(each.without({uid}) for each in self.assignments))

    def with_place(self, uid: str, node: str) -> Plan:
        """Gives a moved victim another place. A chain that was to free the old one is spared."""

        def placed(each: Victim) -> Victim:
            return (
                replace(each, move=replace(each.move, node=node))
                if each.move and each.pod.uid == uid
                else each
            )

        chain = {each.pod.uid for each in self.moves if each.serves == uid}
        parts = (
            replace(each, victims=tuple(map(placed, each.victims))).without(chain)
            for each in self.assignments
        )
        return replace(self, assignments=tuple(parts))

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
    def moves(self) -> list[Victim]:
        return [victim for each in self.assignments for victim in each.victims if victim.move]

    @property
    def lost_work(self) -> float:
        return sum(victim.lost_work for victim in self.victims)


class Refusal(msgspec.Struct, frozen=True):
    obstacles: tuple[Obstacle, ...]  # the one most likely to pass comes first
    pdbs_alone: bool = False  # a policy lets the pod past PDBs in time, and nothing else is in the way
    pods: tuple[Pod, ...] = ()  # all the pods that it is for; may be empty if that is only the one asked for
    scattered: bool = False  # the nodes that suit it have enough free between them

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
