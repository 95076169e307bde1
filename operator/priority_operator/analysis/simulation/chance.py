"""What a cluster leaves to timing, ties and soft preferences. Each run of a simulation settles it anew."""

from collections.abc import Sequence
from itertools import count
from random import Random

import numpy as np

from priority_operator.model.arrays import Floats, Ints
from priority_operator.model.pods import Template


class Chance:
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
        """The scheduler's scores favour room, but other preferences can outweigh that."""
        if self._run % 3 == 1 or (self._run % 3 == 2 and self.happens(0.3)):
            slots = slots[room == room.min()] if self._run % 12 == 1 else slots
        else:
            slots = slots[room == room.max()]
        if self.likeliest:
            return int(slots[np.argmin(name_order[slots])])
        return int(slots[self._random.randrange(len(slots))])

    def happens(self, probability: float) -> bool:
        return not self.likeliest and self._random.random() < probability

    def jitter(self) -> float:
        return 0 if self.likeliest else self._random.random()

    def shuffled[T](self, items: Sequence[T]) -> list[T]:
        return list(items) if self.likeliest else self._random.sample(items, len(items))
