"""The one reason for which a Pending pod is said to wait."""

from priority_operator.execution.queue import FREE_RETRIES, Entry
from priority_operator.execution.run import Run
from priority_operator.planner.reasons import Reason


def waiting_reason(entry: Entry, run: Run | None) -> Reason | None:
    if not entry.waits:
        return None
    if run is None:
        return entry.refusal.reason if entry.refusal else entry.ending
    if entry.failed_plans > FREE_RETRIES and run.evicting:
        return entry.ending  # otherwise each new plan would hide that all of them fall through
    if run.evicting and run.plan.moves:
        return Reason.Moving
    return run.plan.instead_of or (Reason.AlreadyFits if run.plan.fits_now else Reason.Terminating)
