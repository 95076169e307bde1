"""How one search for victims differs from the plain one, and which pods it may take."""

from typing import NamedTuple

import numpy as np

from priority_operator.model.arrays import Ints, Mask
from priority_operator.model.pods import Template
from priority_operator.planner.draft import Draft
from priority_operator.planner.reasons import PDB_REASONS, Reason
from priority_operator.planner.rules.fit import Fit
from priority_operator.planner.shields.shield import Shield, lower_priority, own_shields, passing_shields
from priority_operator.planner.shields.victim_info import victim_infos
from priority_operator.policy.terms import terms_of


class Scope(NamedTuple):
    only_placeholders: bool = False
    breaks_pdbs: bool = False
    serves_rivals: bool = False
    fresh_budgets: bool = False  # as if nothing had been evicted lately
    # For a member of a gang:
    within: Mask | None = None  # the nodes that it may go to
    paid: Mask | None = None  # the units that the gang will end anyway
    gang_size: float = 0  # the share of a node of all that wait with it
    longest_grace: float = 0  # among the gang's victims so far


def exposure(draft: Draft, template: Template, fit: Fit, scope: Scope) -> tuple[Mask, list[Shield], Ints]:
    """The lower pods on nodes that could serve, the shields over them, and the rows that none covers."""
    lower = lower_priority(draft, template) & fit.possible[draft.running.node]
    if scope.only_placeholders:
        lower &= victim_infos(draft).placeholder[draft.running.template]
    shields = [
        *passing_shields(draft, template),
        *own_shields(draft, template, terms_of(draft.cluster, template), fit),
    ]
    lifted = PDB_REASONS * scope.breaks_pdbs + (Reason.Budget,) * scope.fresh_budgets
    shields = [each for each in shields if each.reason not in lifted]
    exposed = lower
    for shield in shields:
        exposed = exposed & ~shield.rows
    return lower, shields, np.flatnonzero(exposed)
