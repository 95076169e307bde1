"""A PodDisruptionBudget's status, as the disruption controller would write it."""

import math

from msgspec.structs import replace

from priority_operator.model.objects import DisruptionBudget


def scaled(amount: int | str, total: int, round_up: bool = True) -> int:
    """A number, or a percentage of the total."""
    if isinstance(amount, int):
        return amount
    if not (amount.endswith("%") and amount[:-1].isdecimal()):
        raise ValueError(f"{amount!r} is neither a number nor a percentage")
    return (math.ceil if round_up else math.floor)(int(amount[:-1]) * total / 100)


def counted_anew(pdb: DisruptionBudget, healthy: int, expected: int) -> DisruptionBudget:
    desired = _desired(pdb, expected)
    return _with(pdb, healthy, expected, desired, healthy - desired)


def shifted(pdb: DisruptionBudget, healthy: int, expected: int) -> DisruptionBudget:
    """With so many more pods. What it allows may go below zero, so that a shortfall is made up first."""
    status = pdb.status
    more_desired = _desired(pdb, status.expected_pods + expected) - _desired(pdb, status.expected_pods)
    margin = status.current_healthy - status.desired_healthy
    allowed = (margin if margin < 0 else status.disruptions_allowed) + healthy - more_desired
    totals = (
        status.current_healthy + healthy,
        status.expected_pods + expected,
        status.desired_healthy + more_desired,
    )
    return _with(pdb, *totals, allowed)


def _desired(pdb: DisruptionBudget, expected: int) -> int:
    if pdb.spec.max_unavailable is None:
        return scaled(pdb.spec.min_available or 0, expected)
    return max(0, expected - scaled(pdb.spec.max_unavailable, expected))


def _with(pdb: DisruptionBudget, healthy: int, expected: int, desired: int, allowed: int) -> DisruptionBudget:
    status = replace(
        pdb.status,
        observed_generation=pdb.metadata.generation,
        current_healthy=healthy,
        expected_pods=expected,
        desired_healthy=desired,
        disruptions_allowed=allowed,
    )
    return replace(pdb, status=status)
