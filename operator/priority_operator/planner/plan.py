"""What the planner answers: a plan, or a refusal."""

import msgspec

from priority_operator.model.pods import Pod
from priority_operator.planner.reasons import Obstacle, Reason


class Victim(msgspec.Struct, frozen=True):
    pod: Pod
    lost_work: float
    moves_to: str = ""  # another node on which its replacement fits at once
    pdb: str = ""
    policies: tuple[str, ...] = ()
    broke_pdb: bool = False
    evicted: bool = False  # the view may not show it yet


class Plan(msgspec.Struct, frozen=True):
    pod: Pod
    node: str
    victims: tuple[Victim, ...] = ()
    fits_now: bool = False  # nothing has to leave first, so there is nothing to hold the room against
    why: str = ""
    record: str = ""  # the name of its Preemption, once it has one

    @property
    def lost_work(self) -> float:
        return sum(victim.lost_work for victim in self.victims)


class Refusal(msgspec.Struct, frozen=True):
    obstacles: tuple[Obstacle, ...]  # the one most likely to pass comes first

    @property
    def reason(self) -> Reason:
        return self.obstacles[0].reason if self.obstacles else Reason.NotReady

    @property
    def until(self) -> float:
        """The first moment at which time alone may change the answer; 0 if it never will."""
        return min((each.until for each in self.obstacles if each.until), default=0)

    @property
    def verdict(self) -> str:
        hopeless = all(each.nodes and not each.shield for each in self.obstacles)
        return "No eviction could help" if hopeless else "Nothing is evicted"

    def describe(self, with_names: bool = False) -> str:
        details = "; ".join(each.describe(with_names) for each in self.obstacles) or "there are no nodes"
        return f"{self.verdict}: {details}."


def refuse(reason: Reason, detail: str = "", names: tuple[str, ...] = (), until: float = 0) -> Refusal:
    return Refusal((Obstacle(reason, detail, names=names, until=until),))
