"""The free room of each pool, as `audit` and its page show it."""

import time
from collections.abc import Callable

from priority_operator.analysis.amounts import in_words
from priority_operator.analysis.audit.free_room import OutOfTime, Room
from priority_operator.cli.plugin.terminal import paragraph, say, table

SEARCH_SECONDS = 2.0  # of CPU, so that a busy machine gives the same answer
HEADER = ("Pool", "Resource", "Free", "Largest pod", "After moves", "Moves")


def time_limit() -> Callable[[], None]:
    deadline = time.thread_time() + SEARCH_SECONDS

    def check() -> None:
        if time.thread_time() >= deadline:
            raise OutOfTime

    return check


def rows_of(rooms: list[Room]) -> list[tuple[object, ...]]:
    return [
        (
            each.pool,
            each.resource,
            in_words(each.resource, each.free),
            in_words(each.resource, each.largest_now),
            in_words(each.resource, each.largest_after_moves) + "+" * (not each.complete),
            each.moves,
        )
        for each in rooms
    ]


def caption(rooms: list[Room]) -> str:
    cut_short = " A + marks a search that ran out of time." * (not all(each.complete for each in rooms))
    return (
        f"Free room, and the largest pod of priority {rooms[0].priority} that fits: "
        f"now, and after moves with no other eviction.{cut_short}"
    )


def print_room(rooms: list[Room]) -> None:
    if rooms:
        say("")
        paragraph(caption(rooms))
        table([each.upper() for each in HEADER], rows_of(rooms))
