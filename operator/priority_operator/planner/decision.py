"""The planner's entry point: decides for one Pending pod after another, each on top of the last."""

from priority_operator.model.nodes import NodeTable
from priority_operator.model.pods import Pod
from priority_operator.planner.choice import choose
from priority_operator.planner.draft import Draft
from priority_operator.planner.eligibility import objection
from priority_operator.planner.plan import Plan, Refusal
from priority_operator.policy.terms import terms_of


def queue_order(nodes: NodeTable, pod: Pod) -> tuple[int, float, float, float, str]:
    """As the scheduler's queue. Within ten seconds, larger pods go first: they have the fewest choices."""
    return -pod.priority, pod.started // 10, -nodes.share(pod.template.requests), pod.started, pod.key


def decide(draft: Draft, pod: Pod) -> Plan | Refusal:
    """A plan is added to the draft. Any room that the pod held before is given up."""
    draft.release(pod)
    terms = terms_of(draft.cluster, pod.template)
    if refusal := objection(draft.cluster, pod, terms, draft.now):
        return refusal
    # Replicas get the same answer until a plan changes the draft.
    decision = draft.memo(
        ("choice", pod.template, pod.nominated, len(draft.plans)), lambda: choose(draft, pod, terms)
    )
    if isinstance(decision, Plan):
        draft.add(decision)
    return decision
