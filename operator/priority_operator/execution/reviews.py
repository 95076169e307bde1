"""How often a run asks whether its plan still stands, and for which members of a gang."""

from math import ceil

from priority_operator.planner.plan import Assignment, Plan

# Seconds.
REVIEW_LASTS = 1.0  # an eviction follows its review within this long, or the review is repeated
REVIEW_EVERY = 2.0  # while a plan waits and the view has no news for it
SHORTEST_REVIEW_GAP = 0.25  # while it waits, however much news there is

MEMBERS_AT_ONCE = 16  # held to every rule in one review, so that a large gang's fits in a time slice


def next_members(plan: Plan, reviewed: int) -> tuple[Assignment, ...]:
    """Goes round and round the plan's members, given how many were reviewed so far."""
    parts = ceil(len(plan.assignments) / MEMBERS_AT_ONCE)
    start = reviewed % (parts * MEMBERS_AT_ONCE)
    return plan.assignments[start : start + MEMBERS_AT_ONCE]
