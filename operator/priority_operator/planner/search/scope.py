"""How one search for victims differs from the plain one, and which pods it may take."""

from math import inf
from typing import Any, NamedTuple

import numpy as np

from priority_operator.model.arrays import Floats, Ints, Mask
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import PDB_REASONS, Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.shields.shield import Shield, lower_priority, own_shields, passing_shields
from priority_operator.planner.shields.victim_info import victim_infos
from priority_operator.policy.terms import terms_of


class MoveTime(NamedTuple):
    """How long moves may take, in seconds."""

    ready_within: float = inf  # until the old pod can go
    free_within: float = inf  # until it has stopped

    def allows(self, seconds: float | Floats, grace: float | Floats) -> Any:
        return (seconds <= self.ready_within) & (seconds + grace <= self.free_within)


class Scope(NamedTuple):
    moves: MoveTime | None = None  # None if nothing is moved
    only_placeholders: bool = False
    breaks_pdbs: bool = False
    serves_rivals: bool = False  # higher pods for which nobody preempts may take the room
    fresh_budgets: bool = False  # as if nothing had been evicted lately
    # For a member of a gang:
    within: Mask | None = None  # the nodes that it may go to
    paid: Mask | None = None  # by unit: the groups and Jobs that the gang will end anyway
    gang_size: float = 0  # what all its members ask for, in nodes
    longest_grace: float = 0  # among the gang's victims so far


class Candidates(NamedTuple):
    lower: Mask  # the pods of lower priority, on the nodes that could serve
    shields: list[Shield]  # the briefest first
    rows: Ints  # the lower pods that no shield covers, and that may therefore be evicted


def candidates(draft: Draft, template: Template, fit: Fit, scope: Scope) -> Candidates:
    lower = lower_priority(draft, template) & fit.possible[draft.running.node]
    if scope.only_placeholders:
        lower &= victim_infos(draft).placeholder[draft.running.template]
    shields = [
        *passing_shields(draft, template),
        *own_shields(draft, template, terms_of(draft.cluster, template), fit),
    ]
    lifted = PDB_REASONS * scope.breaks_pdbs + (Reason.Budget,) * scope.fresh_budgets
    shields = [each for each in shields if each.reason not in lifted]
    unshielded = lower
    for shield in shields:
        unshielded = unshielded & ~shield.rows
    return Candidates(lower, shields, np.flatnonzero(unshielded))
