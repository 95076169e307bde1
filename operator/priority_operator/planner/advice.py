"""A refusal as a Pending pod's owner reads it: the cause first, then what would help."""

from priority_operator.model.groups import GROUP_LABEL, GROUP_MIN
from priority_operator.planner.plan import Refusal
from priority_operator.planner.reasons import Obstacle, Reason, abridged, counted, timestamp

# The pod was never meant for nodes that these rule out, so they are named only if nothing else is in the way.
_NOT_ITS_NODES = (Reason.Taint, Reason.NodeAffinity, Reason.MissingFeature, Reason.NoDevice)
_OVERRIDE = "An EvictionPolicy with asPreemptor.overridePDBsAfter would end the wait."
_UNGROUP = f"If its pods can run apart, give them the label {GROUP_LABEL}: none."
_HELP = {
    Reason.PDB: _OVERRIDE,
    Reason.UnusablePDB: "Give that PDB a whole number as minAvailable.",
    Reason.OverlappingPDBs: "Remove one of those PDBs, or give the operator the right to delete pods.",
    Reason.GroupIncomplete: _UNGROUP,
    Reason.GroupDoesNotFit: f"{_UNGROUP} If some are enough, say how many in the annotation {GROUP_MIN}.",
    Reason.WaitFor: "That is its field asPreemptor.waitFor.",
    Reason.MinRunTime: "That is an EvictionPolicy's asVictim.minRunTime.",
    Reason.Protected: "That is its field asVictim.protected.",
    Reason.OtherNamespace: "That is its field asPreemptor.victimsFrom.",
    Reason.BudgetTooSmall: "An EvictionPolicy's maxEvictions must be raised.",
}
_SCATTERED = (
    "Enough is free in all, but scattered: an EvictionPolicy with asVictim.movable: true may gather it."
)


def told_to_owner(refusal: Refusal) -> str:
    obstacles = [each for each in refusal.obstacles if each.reason not in _NOT_ITS_NODES] or refusal.obstacles
    causes = "; ".join(map(_cause, obstacles)) or Reason.NoNodes.value
    advice = (
        _SCATTERED
        if refusal.scattered and refusal.reason is Reason.Insufficient
        else _HELP.get(refusal.reason)
    )
    return f"Cause: {causes}. {refusal.verdict}." + (
        f" {advice}" if advice and not refusal.pdbs_alone else ""
    )


def _cause(obstacle: Obstacle) -> str:
    text = obstacle.reason.value + (f" ({obstacle.detail})" if obstacle.detail else "")
    text += f" until {timestamp(obstacle.until)}" if obstacle.until else ""
    nodes = obstacle.nodes
    return f"{text}, on {counted(len(nodes), 'node')} ({abridged(nodes, 2)})" if nodes else text
