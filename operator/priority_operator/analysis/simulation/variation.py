"""What a real cluster leaves to timing, ties and soft preferences. Each run of a simulation decides anew."""

from collections.abc import Sequence
from itertools import count
from random import Random

import numpy as np

from priority_operator.model.arrays import Floats, Ints
from priority_operator.model.pods import Template

# How often each race goes the less usual way. These are not measured rates. They are high so that a few
# dozen runs show each race going both ways, also together with the others.
CONTROLLER_ACTS_EARLY = 0.2  # before the scheduler has tried all queued pods
SCHEDULER_ACTS_EARLY = 0.2  # before a controller has made all its pods
OLD_POD_STOPS_LATE = 0.4  # after its successor has been made
JOB_FAILS_AT_ONCE = 0.4  # before the scheduler tries the next pod
TIED_PLAN_WINS = 0.4
MOVE_IS_PLANNED_EARLY = 0.5  # before earlier victims have left its place, or the pod to move is Ready
PDB_STATUS_LAGS = 0.25
SAMPLE_MISSES_BEST_NODE = 0.5  # the scheduler's sample, when it preempts
_ROOM_IS_OUTWEIGHED = 0.3  # by the scheduler's other scores


class Variation:
    """Run 0 is the likeliest: by priority, and to the emptiest node. The next few are the most awkward."""

    def __init__(self, run: int) -> None:
        self.likeliest = not run
        self._run, self._random, self._arrivals = run, Random(run), count()

    def turn(self, template: Template) -> tuple[float, ...]:
        """A pod's place in the queue. Controllers make pods one by one, so any may be seen first."""
        if self.likeliest:
            return -template.priority, next(self._arrivals)
        size, luck = template.requests.get("cpu", 0), self._random.random()
        orders = (
            (luck,),
            (template.priority, size, luck),
            (-template.priority, size, luck),
            (luck,),
            (-size, luck),
        )
        return orders[self._run % len(orders)]

    def node(self, slots: Ints, room: Floats, name_order: Ints) -> int:
        """The scheduler's scores favour the emptiest node, but other preferences can outweigh that.

        So of every three runs, one always takes the emptiest node, one never cares, and one mostly does.
        """
        if self._run % 12 == 1:  # every fourth run that does not care packs the nodes tightly
            slots = slots[room == room.min()]
        elif self._run % 3 == 0 or (self._run % 3 == 2 and not self.happens(_ROOM_IS_OUTWEIGHED)):
            slots = slots[room == room.max()]
        if self.likeliest:
            return int(slots[np.argmin(name_order[slots])])
        return int(slots[self._random.randrange(len(slots))])

    def happens(self, probability: float) -> bool:
        return not self.likeliest and self._random.random() < probability

    def jitter(self) -> float:
        """Up to a second, by which pods that start together differ."""
        return 0 if self.likeliest else self._random.random()

    def shuffled[T](self, items: Sequence[T]) -> list[T]:
        return list(items) if self.likeliest else self._random.sample(items, len(items))
