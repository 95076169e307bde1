"""A bounded, seeded local search for the cheapest items that clear enough seats. See `jobs_to_end.py`."""

from collections.abc import Callable

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask

# The search ends at the first of three limits. A step is one pass over all pairs of a seat and an item.
_MOST_STEPS = 4000  # a tenth of a second or two on a small problem
_STEPS_PER_SEAT = 30  # a handful of seats have few combinations to try
_MOST_PAIRS_VISITED = 12_000_000  # keeps a large problem to about the same time

_SHARES_TAKEN_BACK = (0.1, 0.3, 0.6, 1)  # of the items, in one try: from a small repair to a fresh start
_WORSE_BY_AT_MOST = 1.03  # a solution this much dearer than the best is still built on, to leave a dead end
_PASSES = (
    16  # a pass buys about one in this many of the missing seats, or a large gang would use up all steps
)


class SeatSearch:
    """Builds a solution greedily, and then again and again takes a part of it back and builds on."""

    def __init__(self, seat: Ints, item: Ints, cost: Floats, room: Ints, count: int) -> None:
        """`seat` and `item` are pairs, sorted by seat. `cost` is by item, and `room` by seat, in members."""
        self._seat, self._item, self._cost, self._room, self._count = seat, item, cost, room, count
        self._starts = np.searchsorted(seat, np.arange(len(room) + 1))
        self._uses = np.bincount(item, minlength=len(cost))
        self._steps = min(_MOST_STEPS, _STEPS_PER_SEAT * len(room), _MOST_PAIRS_VISITED // len(item))
        self._random = np.random.default_rng(0)

    def run(self, forced: Mask, check_time: Callable[[], None]) -> Mask:
        """The items to pay for. Those of the forced seats, of a lower rank, go in any case."""
        base = np.zeros(len(self._cost), bool)
        base[self._item[forced[self._seat]]] = True
        best = current = self._completed(base, base, self._cost)
        while self._steps > 0:
            check_time()
            self._steps -= 1
            kept = base | (
                current & (self._random.random(len(base)) > self._random.choice(_SHARES_TAKEN_BACK))
            )
            # An item that many seats share looks cheaper to a random degree.
            discount = self._random.random() * self._random.random(len(base))
            trial = self._completed(
                kept, base, self._cost / (1 + discount * (np.minimum(self._uses, self._count) - 1))
            )
            if self._cost[trial].sum() <= self._cost[best].sum() * _WORSE_BY_AT_MOST:
                current = trial
            if self._cost[trial].sum() < self._cost[best].sum():
                best = trial
        return best

    def _cleared(self, paid: Mask) -> Mask:
        cleared: Mask = np.bincount(self._seat, ~paid[self._item], len(self._room)) == 0
        return cleared

    def _completed(self, paid: Mask, base: Mask, prices: Floats) -> Mask:
        """Buys the seats that cost least for each member, until there are enough."""
        paid = paid.copy()
        while True:
            self._steps -= 1
            left = np.bincount(self._seat, np.where(paid, 0, prices)[self._item], len(self._room))
            missing = self._count - self._room[left == 0].sum()
            if missing <= 0:
                break
            per_member = np.where(left == 0, np.inf, left / np.minimum(self._room, missing))
            several = min(1 + missing // (_PASSES * self._room.max()), np.count_nonzero(left))
            for each in np.argpartition(per_member, several - 1)[:several].tolist():
                paid[self._item[self._starts[each] : self._starts[each + 1]]] = True
        return self._trimmed(paid, base)

    def _trimmed(self, paid: Mask, base: Mask) -> Mask:
        """Drops the dearest items that enough seats do without."""
        while True:
            self._steps -= 1
            room = self._room * self._cleared(paid)
            at_stake = np.bincount(self._item, room[self._seat], len(paid))
            paid &= base | (at_stake > 0)
            spare = np.flatnonzero(paid & ~base & (at_stake <= room.sum() - self._count))
            if not len(spare):
                return paid
            paid[spare[np.argmax(self._cost[spare])]] = False
