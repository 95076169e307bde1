"""The words in which `history` and the page set adoption beside what the scheduler did."""

from priority_operator.analysis.history.adoption import Comparison, Outcome
from priority_operator.planner.reasons import Reason, counted

HEADER = ("Preemption by", "Evicted", "Moved", "Node-hours", "PDBs broken", "Left waiting")


def title(found: Comparison) -> str:
    return f"Adopting class {found.class_name}" if found.class_name else "Adopting the pods with no class"


def sentences(found: Comparison) -> list[str]:
    """The first goes on from the title."""
    theirs, ours = found.scheduler, found.adopted
    told = [f"would have {_gain(theirs, ours) or 'saved nothing'}."]
    if spared := max(0, theirs.pdbs_broken - ours.pdbs_broken):
        told.append(f"It would have kept {counted(spared, 'PDB')} from being broken.")
    if (served := theirs.left_waiting - ours.left_waiting + sum(found.held_back.values())) > 0:
        told.append(f"It would have made room for {counted(served, 'pod')} that the scheduler left waiting.")
    told += [_waiting(found), _moves_first(ours, found.moves_first)]
    if found.not_compared:
        told.append(
            f"Left out for want of a shadow plan: {found.not_compared:,} of the scheduler's preemptions."
        )
    return told


def rows(found: Comparison) -> list[tuple[object, ...]]:
    outcomes = {"The scheduler": found.scheduler, "The operator": found.adopted}
    if found.moves_first.moved > found.adopted.moved:
        outcomes["With moves: First"] = found.moves_first
    return [
        (who, each.victims, each.moved, f"{each.lost_work:.2f}", each.pdbs_broken, each.left_waiting)
        for who, each in outcomes.items()
    ]


def _gain(before: Outcome, after: Outcome) -> str:
    work, pods = round(before.lost_work - after.lost_work, 2), before.victims - after.victims
    parts = [f"saved {work:.2f} node-hours" if work > 0 else f"lost {-work:.2f} more node-hours"] * bool(work)
    if pods:
        parts.append(f"evicted {counted(abs(pods), 'fewer pod' if pods > 0 else 'more pod')}")
    return " and ".join(parts)


def _waiting(found: Comparison) -> str:
    parts = []
    if count := sum(found.held_back.values()):
        known = (Reason[each].value for each in found.held_back if each in Reason.__members__)
        why = f" ({'; '.join(causes)})" if (causes := list(known)) else ""
        parts.append(f"left {counted(count, 'pod')} waiting that the scheduler served{why}")
    if found.adopted.delayed:
        parts.append(_delay(found.adopted))
    return f"It would have {', and '.join(parts)}." if parts else "It would have held back no pod."


def _moves_first(ours: Outcome, first: Outcome) -> str:
    if (moves := first.moved - ours.moved) <= 0:
        return "Setting moves: First would have added nothing."
    gain = _gain(ours, first) or "saved nothing"
    return f"On top of that, moves: First would have {gain}, by {counted(moves, 'move')}" + (
        f", and {_delay(first)}." if first.delayed else "."
    )


def _delay(outcome: Outcome) -> str:
    seconds = counted(max(1, round(outcome.longest_delay_seconds)), "second")
    return f"delayed {counted(outcome.delayed, 'pod')} by up to {seconds}"
