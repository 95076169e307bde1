"""How long a check of the view against the API server may justify an eviction.

A watch can stall without any sign, so a plan's facts are checked just before its victims go.
"""

from typing import NamedTuple

# Seconds.
PROOF_LASTS = 2.0  # from when it was asked for, since the server may have read its state at once
TIME_TO_ACT = 1.0  # what a slow check leaves, after its answer, to review the plan and send the evictions


class Proof(NamedTuple):
    asked_at: float
    lasts: float = PROOF_LASTS

    def holds(self, now: float) -> bool:
        return 0 <= now - self.asked_at < self.lasts  # the clock can be set back


def proof_by_check(asked_at: float, took: float, last_took: float | None) -> Proof:
    """A slow answer is old when it arrives, so it counts only if the check before it was as slow.

    After one late answer, asking again gives a fresher one. When the server is slow throughout, no fresher
    one can be had, and to insist on it would end all preemption.
    """
    return Proof(asked_at, max(PROOF_LASTS, min(took, last_took or 0) + TIME_TO_ACT))
